//! The chart's values, as people save and type them.

use crate::common::kube::program;
use crate::common::refused;

async fn rendered(values: &str, flags: &[&str]) -> Result<String, String> {
    let line = ["template", "x", "charts/database-operator", "--kube-version", "1.34.0", "--values", "-"];
    Ok(String::from_utf8(program("helm", &[&line, flags].concat(), values).await?).unwrap())
}

#[tokio::test]
async fn untidy_values_mean_the_same_or_are_refused_with_their_cause() {
    let clean =
        "image:\n  repository: \"host:5000/a\"\n  tag: \"1.10\"\nengineImages:\n  mysql:\n    repository: \"b\"\n";
    let expected = rendered(clean, &[]).await.unwrap();
    assert!(expected.contains("\"--agent-image=host:5000/a:1.10\"") && expected.contains("\"--mysql-repository=b\""));
    let padded = clean.replace(": \"", ": \" ").replace("\"\n", " \"\n");
    for untidy in [format!("\u{feff}{clean}"), clean.replace('\n', "\r\n"), padded] {
        assert!(rendered(&untidy, &[]).await.unwrap() == expected, "{untidy:?}");
    }
    let by_digest = rendered("image: {repository: 'a:1@sha256', tag: abc}", &[]).await.unwrap();
    assert!(by_digest.contains("\"--agent-image=a:1@sha256:abc\""));
    for (wrong, cause) in [
        ("replicacount: 1", "replicacount"),
        ("log:\n  level:\n", "missing property 'level'"),
        ("log: {level: INFO}", "'error', 'warn', 'info', 'debug'"),
        ("image: {tag: 1.10}", "want string"),
        ("image: {repository: 'host:5000/a:1'}", "image.repository has a tag; put that in image.tag"),
        ("engineImages: {mysql: {repository: 'mysql:8.4'}}", "engineImages.mysql.repository has a tag"),
        ("resources: {limits: {memory: 1GB}}", "resources.limits.memory must be a Kubernetes quantity"),
    ] {
        refused(rendered(wrong, &[]).await, &[cause]).unwrap();
    }
}

#[tokio::test]
async fn openshift_is_detected_or_asked_for() {
    let with_its_api = ["--api-versions", "security.openshift.io/v1"];
    for (values, flags, is_on) in [("", &[][..], false), ("", &with_its_api, true), ("openshift: true", &[], true)] {
        assert_eq!(rendered(values, flags).await.unwrap().contains("--openshift"), is_on);
    }
}
