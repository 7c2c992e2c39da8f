"""`python -m hopline_app` is the `hopline` command."""

from hopline_app.cli import main

if __name__ == "__main__":
    main()
