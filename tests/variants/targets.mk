.PHONY: test-variants

# Each run starts a pytest for each of its variants.
test-variants: install
	$(BIN)/python -m compileall -q kensa plugin
	$(BIN)/pytest -q -n 2 tests/variants
