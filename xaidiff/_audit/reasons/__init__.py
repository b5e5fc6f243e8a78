"""What a model relies on: found in an audit's edits, put into words, and tested."""
