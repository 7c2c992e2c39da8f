"""What `hopline serve` puts around the application: uvicorn, its mended protocols, and the worker processes."""
