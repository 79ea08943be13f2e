"""Report text: its findings and its tokens."""
