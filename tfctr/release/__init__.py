"""The model folder: stored runs, migrations, exports, the gate and publishing."""
