.PHONY: test-cluster

.venv-cluster/.ready: pyproject.toml constraints.txt tests/cluster/constraints.txt
	$(PYTHON) -m venv .venv-cluster
	.venv-cluster/bin/python $(PIP_INSTALL) -c tests/cluster/constraints.txt \
		-e '.[ray]' hypothesis pytest-asyncio pytest-timeout
	touch $@

# Ray listens on every interface, so it runs where loopback is the only one.
test-cluster: .venv-cluster/.ready
	unshare --net --pid --fork --mount-proc --kill-child --map-root-user \
		sh -c 'ip link set lo up && .venv-cluster/bin/pytest -q -s tests/cluster; exit $$?'
