"""The "Your model" tab: from a model file to a repair, for the person who started the app."""
