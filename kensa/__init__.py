"""Kensa, an eval runner for AI agents. PYTEST_DONT_REWRITE"""
