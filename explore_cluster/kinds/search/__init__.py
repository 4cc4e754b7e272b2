"""Searches over source trees."""
