"""Other annotation formats, read into ours. One format per file."""
