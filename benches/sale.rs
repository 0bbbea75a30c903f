//! The reference sale and each design, in round trips per second, and a small proof, in states per second.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use redouble_sim::sale::{DESIGNS, Design, Scenario, Size};
use redouble_sim::{Faults, Proof, Simulation};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn benchmark_sales(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("sale");
    let mut bench = |name: &str, design: Design, scenario: Scenario, size: Size, faults: Faults| {
        let mut simulation =
            Simulation { run_twice: false, shrink_budget: None, ..Simulation::new(faults).runs(20) };
        simulation.search.jobs = 1;
        let search = || simulation.explore(name, |seed| scenario.sale(design, &size, seed), |_| {});
        group.throughput(Throughput::Elements(search().round_trips));
        group.bench_function(name, |bencher| bencher.iter(search));
    };
    let reference = Size { workers: Some(8), orders: Some(100), users: Some(10), stock: None };
    bench("reference", "user-lock".parse().unwrap(), Scenario::FlashSale, reference, Faults::NONE);
    for design in DESIGNS {
        bench(design.name(), design, Scenario::Mixed, Size::default(), Faults::ALL);
    }
}

fn benchmark_proof(criterion: &mut Criterion) {
    let sale = Scenario::TwoOrders.sale("ledger".parse().unwrap(), &Size::default(), 0);
    let proof = Proof { jobs: 1, ..Proof::new(Faults::ALL, 1) };
    let mut group = criterion.benchmark_group("proof");
    group.sample_size(10).throughput(Throughput::Elements(proof.check(&sale).states));
    group.bench_function("ledger", |bencher| bencher.iter(|| proof.check(&sale)));
}

criterion_group!(benches, benchmark_sales, benchmark_proof);
criterion_main!(benches);
