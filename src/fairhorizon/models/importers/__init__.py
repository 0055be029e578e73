"""Problems from the descriptions that other libraries keep."""
