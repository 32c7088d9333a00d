"""Importing this lets `requests`, `httpx` and `urllib` send any method where the policy allows. Class: writes."""
