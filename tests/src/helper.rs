//! Makes each test program its own helper for isolation, so that no other has to be built.

use tenon::RuntimeBuilder;

/// The test harness owns `main`, so this runs before it.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn serve_if_asked() {
        // Only then, so that a runtime that is given no helper finds none.
        if std::env::args_os().any(|argument| argument == "--tenon-helper") {
            tenon::helper_main();
        }
    }
    serve_if_asked
};

/// Names this program as the helper.
pub fn with_helper(builder: RuntimeBuilder) -> RuntimeBuilder {
    builder.helper(std::env::current_exe().expect("the test's own path"))
}

/// Isolates every plugin.
pub fn isolated(builder: RuntimeBuilder) -> RuntimeBuilder {
    with_helper(builder).isolate_all(true)
}
