"""Reading bash text: from characters to words, simple commands and operators."""
