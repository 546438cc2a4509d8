"""The embedded server behind `tfctr-serve`. It speaks TF Serving's protocol."""
