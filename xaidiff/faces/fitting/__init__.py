"""Fitting the face model. scripts/fit_face_model.py runs it."""
