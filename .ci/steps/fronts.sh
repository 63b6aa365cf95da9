# The tests of the libraries that `cargo test` leaves out. The other packages are named for their
# features, with which every dependency has been compiled already.
source .ci/installed.sh
shown=$(cargo test --locked --package=tenon-{c,delegate,cli,runtime,tests} --lib -- \
  status::tests guard::tests options::tests::every_released)
has_line "$shown" 'a_panic_in_a_call_is_a_status_and_a_message \.\.\. ok'
has_line "$shown" 'a_panic_in_an_entry_is_reported_to_litert \.\.\. ok'
has_line "$shown" 'every_released_option_is_taken \.\.\. ok'
has_line "$shown" 'every_released_setting_is_taken \.\.\. ok'

cargo test --locked --package=tenon-{nnapi,cli,runtime,tests} --test api
