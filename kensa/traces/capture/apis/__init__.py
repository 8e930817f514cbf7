"""Reads the requests and replies of each model API, as parts of OTel GenAI messages."""
