// Linked into the static binary by static-binary.sh.
//
// Even a static glibc loads the modules that the host's nsswitch.conf names, and those of another glibc crash it.
// This keeps it to the two that it has built in, so names come from /etc/hosts and DNS, as they do for kubectl.
#include <nss.h>

#if !__GLIBC_PREREQ(2, 34)
#error "the static binary needs glibc 2.34 or later: an older one has no built-in modules to look names up with"
#endif

__attribute__((constructor)) static void use_built_in_modules_only(void) {
    __nss_configure_lookup("hosts", "files dns");
    // For the home directory, when HOME is not set.
    __nss_configure_lookup("passwd", "files");
}
