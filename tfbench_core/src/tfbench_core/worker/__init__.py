"""The process that runs one trial. The parent never imports this package."""
