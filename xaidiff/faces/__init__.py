"""The face model: named features of a face, and a renderer that changes them on a photo."""
