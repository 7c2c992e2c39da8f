"""How the bundled denoiser is trained and scored. Not installed with the package."""
