//! Which part of Kubernetes a pod runs, and which release, however it is packaged.

use super::ComponentKind;
use crate::policy::version::Minor;

/// Images that hold every component, and are tagged with the Kubernetes release.
const COMBINED_IMAGES: [&str; 2] = ["hardened-kubernetes", "hyperkube"];
/// Other providers number their releases in their own way.
const CLOUD_IMAGES: [&str; 3] =
    ["cloud-controller-manager", "azure-cloud-controller-manager", "openstack-cloud-controller-manager"];
const ARCHITECTURES: [&str; 5] = ["-amd64", "-arm64", "-arm", "-ppc64le", "-s390x"];
/// On an image of an unknown name, a lower tag is more likely that project's own numbering.
const OLDEST_LIKELY: Minor = Minor::v1(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Apiserver,
    Component(ComponentKind),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Container<'a> {
    pub name: &'a str,
    pub image: &'a str,
    /// The value of its `--emulated-version` flag.
    pub emulated_version: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identified<'a> {
    pub program: Program,
    pub container: &'a str,
    /// Empty for an image that is named by its digest alone.
    pub tag: &'a str,
    /// The release that it behaves as. `None` if the tag does not tell.
    pub minor: Option<Minor>,
}

impl Program {
    pub fn component(self) -> Option<ComponentKind> {
        match self {
            Self::Apiserver => None,
            Self::Component(kind) => Some(kind),
        }
    }

    fn named(name: &str) -> Option<Self> {
        match name {
            "kube-apiserver" => Some(Self::Apiserver),
            _ if name.ends_with("cloud-controller-manager") => {
                Some(Self::Component(ComponentKind::CloudControllerManager))
            }
            _ => ComponentKind::ALL.into_iter().find(|kind| kind.as_str() == name).map(Self::Component),
        }
    }
}

/// By an image's name, else a container's name, else one of `labels`: the values of the labels that name an application.
pub fn identify<'a>(containers: &[Container<'a>], labels: &[&str]) -> Option<Identified<'a>> {
    let by = |name: fn(&Container<'a>) -> &'a str| {
        containers.iter().find_map(|container| Some(container.running(Program::named(name(container))?)))
    };
    by(|container| container.name_and_tag().0).or_else(|| by(|container| container.name)).or_else(|| {
        let program = labels.iter().find_map(|label| Program::named(label))?;
        // A label does not tell the component from its sidecars, which come after it by custom.
        Some(containers.first()?.running(program))
    })
}

impl<'a> Container<'a> {
    fn name_and_tag(&self) -> (&'a str, &'a str) {
        let reference = self.image.split_once('@').map_or(self.image, |(reference, _digest)| reference);
        let last = reference.rsplit_once('/').map_or(reference, |(_, last)| last);
        let (name, tag) = last.split_once(':').unwrap_or((last, ""));
        (ARCHITECTURES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name), tag)
    }

    fn running(&self, program: Program) -> Identified<'a> {
        let (image, tag) = self.name_and_tag();
        // A tag cannot hold a plus sign, so builders write an underscore.
        let tagged = Minor::parse(tag).filter(|minor| minor.major == 1);
        let is_the_release = |minor: &Minor| match program {
            _ if COMBINED_IMAGES.contains(&image) => true,
            Program::Component(ComponentKind::CloudControllerManager) => CLOUD_IMAGES.contains(&image),
            _ => Program::named(image) == Some(program) || (tag.starts_with('v') && *minor >= OLDEST_LIKELY),
        };
        Identified { program, container: self.name, tag, minor: self.emulated().or(tagged.filter(is_the_release)) }
    }

    /// The flag reads `1.33`, or `kube=1.33` among other components.
    fn emulated(&self) -> Option<Minor> {
        self.emulated_version?.split(',').find_map(|part| Minor::parse(part.strip_prefix("kube=").unwrap_or(part)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROXY: Program = Program::Component(ComponentKind::KubeProxy);
    const SCHEDULER: Program = Program::Component(ComponentKind::KubeScheduler);
    const CLOUD: Program = Program::Component(ComponentKind::CloudControllerManager);

    fn found(containers: &[(&str, &str)], label: &str) -> Option<(Program, Option<u16>)> {
        let containers: Vec<_> =
            containers.iter().map(|(name, image)| Container { name, image, emulated_version: None }).collect();
        identify(&containers, &[label]).map(|found| (found.program, found.minor.map(|minor| minor.minor)))
    }

    #[test]
    fn a_component_is_found_by_image_container_name_or_label() {
        let rke2 = "example.com/rancher/hardened-kubernetes:v1.30.4-rke2r1-build20240815";
        assert_eq!(found(&[("main", "kube-proxy-s390x:v1.30.4")], ""), Some((PROXY, Some(30))));
        assert_eq!(found(&[("kube-proxy", rke2)], ""), Some((PROXY, Some(30))));
        assert_eq!(found(&[("main", rke2)], "kube-proxy"), Some((PROXY, Some(30))));
        assert_eq!(found(&[("kube-scheduler", "example.com/k8s:v1.33.1")], ""), Some((SCHEDULER, Some(33))));
        assert_eq!(found(&[("main", rke2)], "kube-dns"), None);
    }

    #[test]
    fn a_tag_is_read_past_ports_digests_and_vendors_suffixes() {
        let manager = Program::Component(ComponentKind::KubeControllerManager);
        for (image, program, minor) in [
            ("example.com:5000/kube-scheduler:v1.33.4@sha256:ab", SCHEDULER, 33),
            ("example.com/eks/kube-proxy:v1.30.0-minimal-eksbuild.3", PROXY, 30),
            ("kube-controller-manager-amd64:v1.33.6_vmware.1", manager, 33),
            ("example.com/cloud-controller-manager:v1.32.1", CLOUD, 32),
        ] {
            assert_eq!(found(&[("main", image)], ""), Some((program, Some(minor))), "{image}");
        }
    }

    #[test]
    fn a_sidecar_does_not_lend_its_version() {
        let pod = [("healthcheck", "kube-apiserver-healthcheck:1.31.0"), ("kube-apiserver", "hyperkube:v1.33.4")];
        assert_eq!(found(&pod, "kube-apiserver"), Some((Program::Apiserver, Some(33))));
    }

    #[test]
    fn a_tag_that_is_not_the_kubernetes_release_gives_no_version() {
        for (name, image, program) in [
            ("main", "example.com:5000/kube-proxy@sha256:ab", PROXY),
            ("main", "kube-proxy:latest", PROXY),
            ("kube-proxy", "nginx:1.27", PROXY),
            ("kube-scheduler", "example.com/gpu-scheduler:v1.4.0", SCHEDULER),
            ("main", "example.com/scheduler-plugins/kube-scheduler:v0.30.6", SCHEDULER),
            ("main", "example.com/hcloud-cloud-controller-manager:v1.20.0", CLOUD),
            ("main", "example.com/cloud-controller-manager:v30.0.0", CLOUD),
        ] {
            assert_eq!(found(&[(name, image)], ""), Some((program, None)), "{image}");
        }
    }

    #[test]
    fn an_emulated_version_counts_in_place_of_the_tag() {
        for flag in ["1.33", "kube=1.33", "wardle=1.2,kube=1.33"] {
            let container = Container { name: "", image: "kube-scheduler:v1.34.3", emulated_version: Some(flag) };
            assert_eq!(identify(&[container], &[]).unwrap().minor, Some(Minor::v1(33)), "{flag}");
        }
    }
}
