"""The databases that can hold a knowledge base."""
