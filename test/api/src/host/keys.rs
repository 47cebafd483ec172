//! Key files for TSS, in the test's private `/run`. `UET_TEST_TSS=1` gives every test one.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, process};

use uet_regmap::ids::JobId;
use uet_tss::file::text;
use uet_tss::{KeySet, Keyring, Scope};

use super::process::set_env;
use super::{network, users};

pub const PROTECTION: &str = "FI_UET_PROTECTION";
pub const KEY_FILE: &str = "FI_UET_KEY_FILE";

/// Whether the whole run is under TSS.
pub fn are_used() -> bool {
    env::var("UET_TEST_TSS").is_ok_and(|value| value == "1")
}

/// Whether a NIC that is opened now is under TSS.
pub fn is_tss_chosen() -> bool {
    env::var(PROTECTION).is_ok_and(|value| value == "tss")
}

/// Its keys.
pub fn chosen() -> Option<Keyring> {
    let path = env::var_os(KEY_FILE).filter(|_| is_tss_chosen())?;
    Some(uet_tss::file::read(path.as_ref()).expect("the key file"))
}

/// A new site key.
pub fn random() -> Keyring {
    Keyring::of(Scope::Site, KeySet::random().expect("a key"))
}

/// The keys of some jobs, from a site's.
pub fn derived(site: &Keyring, jobs: &[u32]) -> Keyring {
    let (site, mut keyring) = (
        site.get(Scope::Site).expect("a site key"),
        Keyring::default(),
    );
    for job in jobs.iter().copied().map(JobId) {
        assert!(keyring.set(Scope::Job(job), site.for_job(job).expect("a key")));
    }
    keyring
}

/// A file that only its owner can read.
pub struct KeyFile {
    pub path: String,
}

impl KeyFile {
    pub fn of(keyring: &Keyring) -> Self {
        Self::with_text(text::format(keyring).as_bytes())
    }

    pub fn with_text(text: &[u8]) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        // A child has its parent's `/run`.
        if !super::process::is_child() {
            network::require_private_run();
        }
        let file = Self {
            path: format!("/run/key-{}-{number}", process::id()),
        };
        file.replace_text(text);
        file
    }

    pub fn replace(&self, keyring: &Keyring) {
        self.replace_text(text::format(keyring).as_bytes());
    }

    /// Puts a new file in its place in one step, with the same owner.
    pub fn replace_text(&self, text: &[u8]) {
        let next = format!("{}.next", self.path);
        let mut options = File::options();
        let file = options.write(true).create_new(true).mode(0o600).open(&next);
        (file.and_then(|mut file| file.write_all(text))).expect("writing a key file");
        let owner = fs::metadata(&self.path).ok().map(|facts| facts.uid());
        chown(&next, owner, None).expect("chown");
        fs::rename(next, &self.path).expect("renaming a key file");
    }

    /// Where there are other users.
    pub fn given_to(self, user: u32) -> Self {
        chown(&self.path, users::exist().then_some(user), None).expect("chown");
        self
    }

    /// What this test opens from now on is under TSS, with these keys.
    pub fn choose(&self) -> &Self {
        set_env(PROTECTION, "tss");
        set_env(KEY_FILE, &self.path);
        self
    }
}

/// A copy for `user` of the file that is chosen now, if there is one.
pub(super) fn copy_for(user: u32) -> Option<KeyFile> {
    let text = fs::read(env::var_os(KEY_FILE)?).ok()?;
    Some(KeyFile::with_text(&text).given_to(user))
}
