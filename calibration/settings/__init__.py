"""Every option, declared once, and how flags, files and keywords become options."""
