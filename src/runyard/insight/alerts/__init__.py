"""What calls for an alert, how one opens and closes, and how it is worded."""
