//! What is refused before any route: a missing token, and a foreign Host or Origin.

use serde_json::Value as Json;

use super::wire::{Api, outcome, refused, send};
use crate::support::Server;

#[tokio::test]
async fn every_documented_route_but_the_probes_needs_a_token() {
    let api = Api::start().await;
    let document = send(api.anonymous("GET /openapi.json")).await.unwrap();
    let mut open_routes = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        let methods = item.as_object().unwrap().keys().filter(|key| *key != "parameters");
        for method in methods {
            let path = path.replace("{world}", &api.world).replace(['{', '}'], "");
            let route = format!("{} {path}", method.to_uppercase());
            let response = api.anonymous(&route).send().await.unwrap();
            if response.status() == 401 {
                assert_eq!(response.headers()["www-authenticate"], "Bearer");
                refused(outcome(response).await, "unauthorized");
            } else {
                open_routes.push((route, response.status().as_u16()));
            }
        }
    }
    assert_eq!(open_routes, [("GET /health".to_owned(), 200), ("GET /live".to_owned(), 200)]);
}

#[tokio::test]
async fn a_token_that_is_nearly_right_is_wrong() {
    let api = Api::start().await;
    let (reader, _) = api.issue(serde_json::json!({"read_only": true})).await;
    for token in [&api.token, &reader.token] {
        for wrong in [&token[..token.len() - 1], &format!("{token}0"), "", "mwa_>_", "mwa__"] {
            let stranger = api.with_token(wrong);
            refused(stranger.ask("GET W", Json::Null).await, "unauthorized");
            refused(stranger.socket_from(None).await.map(|_| Json::Null), "unauthorized");
        }
        let with =
            |scheme| api.anonymous("GET W").header("authorization", format!("{scheme} {token}"));
        refused(send(with("Basic")).await, "unauthorized");
        send(with("bearer")).await.unwrap();
    }
}

/// Only the headers name other hosts. Every request goes to the test's own server.
#[tokio::test]
async fn a_foreign_host_or_origin_is_refused() {
    let server = Server::plan().await.variables([("MWA_PUBLIC_URL", "https://mwa.example.com")]);
    let api = Api::on(server.start().await).await;
    let own = api.url.strip_prefix("http://").unwrap();
    for (host, origin, is_admitted) in [
        (own, None, true),
        ("localhost:1", None, true),
        ("[::1]:1", None, true),
        ("MWA.example.com", None, true),
        ("other.example.com", None, false),
        ("localhost.example.com", None, false),
        ("127.0.0.1.example.com", None, false),
        (own, Some(api.url.as_str()), true),
        ("localhost:1", Some("http://localhost:1"), true),
        ("mwa.example.com", Some("https://mwa.example.com"), true),
        (own, Some("https://mwa.example.com"), true),
        (own, Some("http://mwa.example.com"), false),
        (own, Some("https://other.example.com"), false),
        (own, Some("http://localhost:1"), false),
        (own, Some("null"), false),
    ] {
        for route in ["GET W", "GET /openapi.json"] {
            let mut request = api.request(route).header("host", host);
            if let Some(origin) = origin {
                request = request.header("origin", origin);
            }
            let outcome = send(request).await;
            assert_eq!(outcome.is_ok(), is_admitted, "{host} {origin:?}");
            if !is_admitted {
                assert!(refused(outcome, "forbidden").contains("MWA_PUBLIC_URL"));
            }
        }
    }
    for probe in ["GET /health", "GET /live", "GET /metrics"] {
        let request = api.request(probe).header("host", "other.example.com");
        assert_eq!(request.send().await.unwrap().status(), 200);
    }
    let socket = api.socket_from(Some("https://other.example.com")).await;
    refused(socket.map(|_| Json::Null), "forbidden");
}
