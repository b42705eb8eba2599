"""Scripts for a bare Python in or beside a sandbox. They import only the standard library."""
