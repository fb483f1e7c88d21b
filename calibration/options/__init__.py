"""Every option, declared once. Its setting key, its flag and its default all come from here."""
