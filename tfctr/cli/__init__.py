"""The commands. Each parses its arguments before it imports anything heavy."""
