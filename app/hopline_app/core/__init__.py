"""Calls, scheduling, admission and metrics. Nothing here knows of FastAPI or of sockets."""
