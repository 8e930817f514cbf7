"""Starting, stopping and talking to processes."""
