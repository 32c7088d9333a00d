"""Importing this lets `requests`, `httpx` and `urllib` send GET and HEAD where the policy allows. Class: reads."""
