"""What a fit returns: its attributes, tables and summary."""
