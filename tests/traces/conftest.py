from trials import model, served

__all__ = ["model", "served"]
