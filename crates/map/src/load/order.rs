//! Puts a graph's nodes in dependency order, without recursion, however long its chains.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

/// The strongly connected components, each after all that affect it. Where that leaves a choice,
/// between components or inside one, the lower node index comes first.
pub(super) fn components_in_order(graph: &DiGraph<(), ()>) -> Vec<Vec<NodeIndex>> {
    // Of petgraph's two algorithms for components, this is the one that doesn't recurse.
    let mut components = kosaraju_scc(graph);
    components.iter_mut().for_each(|members| members.sort_unstable());
    components.sort_unstable();

    let mut component_of = vec![0; graph.node_count()];
    for (component, members) in components.iter().enumerate() {
        members.iter().for_each(|member| component_of[member.index()] = component);
    }
    let mut unplaced_parents = vec![0_usize; components.len()];
    let mut children = vec![Vec::new(); components.len()];
    for edge in graph.raw_edges() {
        let parent = component_of[edge.source().index()];
        let child = component_of[edge.target().index()];
        if parent != child {
            unplaced_parents[child] += 1;
            children[parent].push(child);
        }
    }

    let roots = (0..components.len()).filter(|&component| unplaced_parents[component] == 0);
    let mut ready: BinaryHeap<_> = roots.map(Reverse).collect();
    let mut ordered = Vec::with_capacity(components.len());
    while let Some(Reverse(component)) = ready.pop() {
        ordered.push(std::mem::take(&mut components[component]));
        for &child in &children[component] {
            unplaced_parents[child] -= 1;
            if unplaced_parents[child] == 0 {
                ready.push(Reverse(child));
            }
        }
    }
    ordered
}
