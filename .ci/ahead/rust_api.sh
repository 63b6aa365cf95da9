# The checker of the step rust_api, which takes minutes to build on a new machine.
use_semver_checks
