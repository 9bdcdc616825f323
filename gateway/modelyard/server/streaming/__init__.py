"""Streamed responses: writing them, keeping them alive, and dropping clients that stall."""
