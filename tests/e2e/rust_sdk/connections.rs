//! Lost replies and lost connections.

use mwa_client::{Agent, Client, protocol::Status};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, copy, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::{Heard, map, new_world};
use crate::support::{ADMIN_TOKEN, Server};

#[tokio::test]
async fn a_write_whose_reply_is_lost_happens_once() {
    let server = Server::start().await;
    let world = server.create_world(map()).await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(&format!("http://{}", relay.local_addr().unwrap()), ADMIN_TOKEN);
    let target = server.url.replace("http://", "");
    tokio::spawn(async move {
        let pair =
            async || (relay.accept().await.unwrap().0, TcpStream::connect(&target).await.unwrap());
        let (mut caller, mut callee) = pair().await;
        let (mut replies, mut requests) = callee.split();
        tokio::select! {
            _ = copy(&mut caller, &mut requests) => panic!("the caller left"),
            _ = replies.read_u8() => drop(caller),
        }
        let (mut caller, mut callee) = pair().await;
        copy_bidirectional(&mut caller, &mut callee).await
    });

    let session = client.unwrap().world(world.parse().unwrap()).session("a".parse().unwrap());
    assert_eq!(session.write("note", "once").await.unwrap().status, Status::Applied);
    let history = server.get(&format!("/v1/worlds/{world}/history/note")).await;
    assert_eq!(history["episodes"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn notices_go_on_across_a_crash_without_gaps_or_repeats() {
    let mut server = Server::start().await;
    let world = new_world(&server, map()).await;
    let heard = Heard::<Value>::default();
    let notes = heard.clone();
    let listener = Agent::new("b".parse().unwrap()).on_every_update(move |update, _| {
        notes.push(json!(update.value));
        async { Ok(()) }
    });
    let _running = listener.start(&world).await.unwrap();

    let writer = world.session("a".parse().unwrap());
    let writing = async {
        for number in 0..60 {
            writer.write("note", json!(number)).await.unwrap();
        }
    };
    let crashing = async {
        heard.at_least(1).await;
        server.restart().await;
    };
    tokio::join!(writing, crashing);
    writer.write("note", json!(60)).await.unwrap();
    assert_eq!(heard.at_least(61).await, (0..=60).map(Value::from).collect::<Vec<_>>());
}
