# npm writes this file last.
examples/nodejs/node_modules/.package-lock.json: examples/nodejs/package-lock.json | testbed-system
	@command -v npm >/dev/null || { source build/testbed/lib.sh && apt_install nodejs npm; }
	npm ci --prefix examples/nodejs --ignore-scripts --no-audit --no-fund

node-specs: examples/nodejs/node_modules/.package-lock.json
