"""SavedModels for TensorFlow Serving, and the model folder that holds their versions."""
