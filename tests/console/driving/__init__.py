"""Drives the console as a person does, and as its page does."""
