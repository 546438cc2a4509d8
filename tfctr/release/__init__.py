"""The model folder: stored runs, exports, the gate and publishing."""
