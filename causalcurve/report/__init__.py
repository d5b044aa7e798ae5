"""Plain tables in; text, HTML, LaTeX and plots out."""
