"""The `lrta` command."""
