"""The methods: their tables, and the code that each family makes of them."""
