# ENV=auto uses conda where that can serve PyTorch3D, and otherwise pip. ENV=conda and ENV=venv insist on one.
# Set with := so that a shell's own ENV variable is ignored; `make ENV=venv` still overrides it.
ENV := auto
RUN = tools/environment.sh $(ENV)

.PHONY: demo test lint shell

demo:
	@$(RUN) geodtm demo

test:
	@$(RUN) pytest

lint:
	@tools/environment.sh venv sh -c 'ruff check . && ruff format --check . && mypy && lint-imports'

shell:
	@$(RUN) $${SHELL:-sh}
