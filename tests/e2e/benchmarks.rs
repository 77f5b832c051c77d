//! The benchmarks of the server at a tiny size: that they finish, count right and clean up.

use futures::TryStreamExt;
use mwa_stack::fixture;
use serde_json::Value;

use crate::support::Server;

#[tokio::test]
async fn the_benchmarks_give_a_ratio_and_leave_nothing_behind() {
    let server = Server::start().await;
    for arguments in ["writes --writers 8 --writes 100", "scale --small 5 --large 300 --writes 10"]
    {
        let arguments: Vec<_> =
            ["--json", "bench"].into_iter().chain(arguments.split(' ')).collect();
        let output = server.run(&arguments).await;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(report["ratio"].as_f64().unwrap() > 0.0, "{report}");
    }
    let admin = async_nats::jetstream::new(fixture::connect(&server.nats().url).await);
    let streams: Vec<String> = admin.stream_names().try_collect().await.unwrap();
    assert!(streams.iter().all(|name| name.starts_with("KV_")), "{streams:?}");
}
