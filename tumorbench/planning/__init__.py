"""Fingerprints, plans and preprocessed cases."""
