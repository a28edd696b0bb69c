"""Readers that turn each source's own files into typed samples."""
