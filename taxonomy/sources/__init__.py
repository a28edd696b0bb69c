"""A module for each source's file layout, which turns its rows into typed samples."""
