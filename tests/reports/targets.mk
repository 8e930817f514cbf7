.PHONY: picture

picture: $(VENV)/.runtime
	$(BIN)/python tests/reports/picture.py docs/dashboard.svg
