--
-- PostgreSQL database dump
--

\restrict 4kSbnU10NlIETBSpZsoQgS5cpBPMNf6hUc6MVDI8wWhVRBV8jQiarDfmEYY7MTw

-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: _sqlx_migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);


--
-- Name: audit; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.audit (
    root text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    line text NOT NULL
);


--
-- Name: grants; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.grants (
    id text NOT NULL COLLATE pg_catalog."C",
    stamp bigint NOT NULL,
    owner text COLLATE pg_catalog."C",
    parent text COLLATE pg_catalog."C",
    state text COLLATE pg_catalog."C",
    due_at bigint,
    doc text NOT NULL
);


--
-- Name: marks; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.marks (
    id text NOT NULL COLLATE pg_catalog."C",
    stamp bigint NOT NULL,
    due_at bigint,
    doc text NOT NULL
);


--
-- Name: registry; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.registry (
    id text NOT NULL COLLATE pg_catalog."C",
    stamp bigint NOT NULL,
    owner text COLLATE pg_catalog."C",
    due_at bigint,
    doc text NOT NULL
);


--
-- Name: reservations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.reservations (
    id text NOT NULL COLLATE pg_catalog."C",
    stamp bigint NOT NULL,
    owner text COLLATE pg_catalog."C",
    due_at bigint,
    doc text NOT NULL
);


--
-- Name: tallies; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.tallies (
    id text NOT NULL COLLATE pg_catalog."C",
    stamp bigint NOT NULL,
    doc text NOT NULL
)
WITH (fillfactor='50');


--
-- Data for Name: _sqlx_migrations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public._sqlx_migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	schema	2027-01-08 10:32:36.260231+00	t	\\x2f3ad4765335bba93fca02ed05d08a7b9832824408dc8809c2cb80f35ffe730f0fdccb5cb067ccf77f705f4a3586d9f8	8628169
\.


--
-- Data for Name: audit; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.audit (root, seq, line) FROM stdin;
1mbtdq0s2c8kcm3p3g9crvxx	1	{"seq":1,"previous":"1mbtdq0s2c8kcm3p3g9crvxx","at":"2027-01-08T10:32:36.386Z","grant":"1mbtdq0s2c8kcm3p3g9crvxx","event":"request","actor":"client:T-5amu9S6QcYgYe_ga_TXkmvX1d0PFb82rwrZLOn4Iw","detail":{"what":"grant","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"payment.create\\":{\\"amount\\":{\\"range\\":{\\"max\\":\\"100\\"}}}},\\"ceilings\\":{\\"payment.create\\":{\\"calls\\":3},\\"payment.create.amount\\":{\\"total\\":\\"100\\"}}}]","digest":"LuOHuRWZ3ls3FhPu9AJcbPk5hseFLJT_HV1jXD4dHVg"}}
1mbtdq0s2c8kcm3p3g9crvxx	2	{"seq":2,"previous":"yHF5TLf4-eJruILoFwoabzvTvw7BHg8pz7C8yeMwmAc","at":"2027-01-08T10:32:36.386Z","grant":"1mbtdq0s2c8kcm3p3g9crvxx","event":"decision","actor":"rule:bot","detail":{"what":"approved","revision":1}}
1mbtdq0s2c8kcm3p3g9crvxx	3	{"seq":3,"previous":"Xo5HueYub5Th3DSMKQoaX2IZ4LlOnIAhyuOzya_z8aI","at":"2027-01-08T10:32:36.386Z","grant":"1mbtdq0s2c8kcm3p3g9crvxx","event":"issue","actor":"client:T-5amu9S6QcYgYe_ga_TXkmvX1d0PFb82rwrZLOn4Iw","detail":{"what":"issued","revision":1}}
1mbtdq0s2c8kcm3p3g9crvxx	4	{"seq":4,"previous":"2mKi8jqPtZ-oEh-gN_HJt1S1Au5T_Z7_YkBR1x1F6qk","at":"2027-01-08T10:32:36.405Z","grant":"1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx","event":"request","actor":"client:9nVm4ZWEmJOpHcbkdht_-2V4JWy1UTc3WO5UluW6CCY","detail":{"what":"child","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"payment.create\\":{\\"amount\\":{\\"range\\":{\\"max\\":\\"100\\"}}}},\\"ceilings\\":{\\"payment.create\\":{\\"calls\\":3},\\"payment.create.amount\\":{\\"total\\":\\"100\\"}}}]","digest":"LuOHuRWZ3ls3FhPu9AJcbPk5hseFLJT_HV1jXD4dHVg"}}
1mbtdq0s2c8kcm3p3g9crvxx	5	{"seq":5,"previous":"OaZc3duirOsZBIuwlZx-vfw9qBWcD9dizTrnhckIsNA","at":"2027-01-08T10:32:36.405Z","grant":"1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx","event":"decision","actor":"server","detail":{"what":"approved","revision":1}}
1mbtdq0s2c8kcm3p3g9crvxx	6	{"seq":6,"previous":"9mMisWKfow0JWH26FydeiWkWrkzXN4WY_Khk3m_QZzE","at":"2027-01-08T10:32:36.405Z","grant":"1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx","event":"issue","actor":"client:9nVm4ZWEmJOpHcbkdht_-2V4JWy1UTc3WO5UluW6CCY","detail":{"what":"issued","revision":1}}
1mbtdq0s2c8kcm3p3g9crvxx	7	{"seq":7,"previous":"YmiIK1fG3D4QcHhse6izxnjdJKIQ6ktG8moYYop-JkQ","at":"2027-01-08T10:32:36.415Z","grant":"1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx","event":"reservation","actor":"resource_server:tools","detail":{"what":"allowed","reservation":"DRrPTe7Xu1h3npY7D7SXzw","operation":"payment.create","preview":"{\\"amount\\":\\"60.00\\"}","digest":"En3pDDQkSo-MKhS04o56ddwNyM00vp3hF5KLqz-_vkg"}}
1mbtdq0s2c8kcm3p3g9crvxx	8	{"seq":8,"previous":"9JbaG1B2gRAvYn7izrY14QfEhU9aEEzft9oIcwrfmFw","at":"2027-01-08T10:32:36.423Z","grant":"1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx","event":"settlement","actor":"resource_server:tools","detail":{"what":"used","reservation":"DRrPTe7Xu1h3npY7D7SXzw","operation":"payment.create"}}
1mbtdq0s2c8kcm3p3g9crvxx	9	{"seq":9,"previous":"dI9xCRxlMEW45WignnYp_9lRKhcvQlk9xxSDTk5Av-0","at":"2027-01-08T10:32:36.427Z","grant":"1mbtdq0s2c8kcm3p3g9crvxx","event":"reservation","actor":"resource_server:tools","detail":{"what":"allowed","reservation":"pWcGKHulDZaz0p4V0zBqeQ","operation":"payment.create","preview":"{\\"amount\\":\\"10.00\\"}","digest":"6etJWsy84qDpW74Hm5-eQsyuIDccFRbj7TA20qeHz1M"}}
1mbtdq0s2c8kcm3p3g9crvxx	10	{"seq":10,"previous":"ZGa4GkZdJ3IvHiAN88llQRW381OKa1aclXy8HIQYC84","at":"2027-01-08T10:32:36.435Z","grant":"1mbtdq0s2c8kcm3p3g9crvxx","event":"settlement","actor":"resource_server:tools","detail":{"what":"unknown","reservation":"pWcGKHulDZaz0p4V0zBqeQ","operation":"payment.create"}}
1mbtdq0s2c8kcm3p3g9crvxx	11	{"seq":11,"previous":"Dnauy3hqsG2cfTD8pJ-Z1E6_viq5lvm9M5DEqaq-9y0","at":"2027-01-08T10:32:36.439Z","grant":"1mbtdq0s2c8kcm3p3g9crvxx","event":"reservation","actor":"resource_server:tools","detail":{"what":"allowed","reservation":"dlaCl5W7ETaeV3zVOVXVoQ","operation":"payment.create","preview":"{\\"amount\\":\\"5.00\\"}","digest":"8ES5QZqL4TRuZ9-G78_V_48XegxnVlrvN8VQpDU1e_I"}}
1mbtdq0s2c8kcm3p3g9crvxx	12	{"seq":12,"previous":"qMtSU5mkf608Rpauv6NBUS5ymElZ56z88K263doI1Ts","at":"2027-01-08T10:32:36.446Z","grant":"1mbtdq0s2c8kcm3p3g9crvxx","event":"denial","actor":"resource_server:tools","detail":{"what":"ceiling_reached","reservation":"zo_Tg-8YP16iEHFxRQ9VdA","operation":"payment.create","preview":"{\\"amount\\":\\"1\\"}","digest":"zbjeePEPR3belWKeZg_4paupqyIWbZbOc-UNDjrPxtw"}}
1mbtdq0s2c8kcm3p3g9crvxx	13	{"seq":13,"previous":"pjNf4ibTS9XwfiU6gZzfYjHS0MAt4AaOv-1-o49XQek","at":"2027-01-08T10:32:36.454Z","grant":"1mbtdq0v69mn0czeyeyn0tj41mbtdq0s2c8kcm3p3g9crvxx","event":"request","actor":"client:T-5amu9S6QcYgYe_ga_TXkmvX1d0PFb82rwrZLOn4Iw","detail":{"what":"ask","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"issues.list\\":{\\"repository\\":{\\"regex\\":\\"acme/.*\\"}}},\\"ceilings\\":{\\"issues.list\\":{\\"calls\\":1}}}]","digest":"XH5u3JxbKax0Ewcra69eU-LbN8UCqy5QqdddksJVpQ0"}}
1mbtdq0vd6gfedv023df8aeq	1	{"seq":1,"previous":"1mbtdq0vd6gfedv023df8aeq","at":"2027-01-08T10:32:36.461Z","grant":"1mbtdq0vd6gfedv023df8aeq","event":"request","actor":"client:T-5amu9S6QcYgYe_ga_TXkmvX1d0PFb82rwrZLOn4Iw","detail":{"what":"grant","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"payment.create\\":{\\"amount\\":{\\"range\\":{\\"max\\":\\"100\\"}}}},\\"ceilings\\":{\\"payment.create\\":{\\"calls\\":3},\\"payment.create.amount\\":{\\"total\\":\\"100\\"}}}]","digest":"LuOHuRWZ3ls3FhPu9AJcbPk5hseFLJT_HV1jXD4dHVg"}}
1mbtdq0vd6gfedv023df8aeq	2	{"seq":2,"previous":"uHcRPQlkXgYLaGbHRmQknJWnEKnbQppljRoWZIa5PM0","at":"2027-01-08T10:32:36.461Z","grant":"1mbtdq0vd6gfedv023df8aeq","event":"decision","actor":"rule:bot","detail":{"what":"approved","revision":1}}
1mbtdq0vd6gfedv023df8aeq	3	{"seq":3,"previous":"mWLr1KITuAsJ4nB6u19o88jlVyOXBSD_5Kw0GczaO30","at":"2027-01-08T10:32:36.461Z","grant":"1mbtdq0vd6gfedv023df8aeq","event":"issue","actor":"client:T-5amu9S6QcYgYe_ga_TXkmvX1d0PFb82rwrZLOn4Iw","detail":{"what":"issued","revision":1}}
1mbtdq0vd6gfedv023df8aeq	4	{"seq":4,"previous":"pxVgIn4EJzINrBed26SPNp-QoVIlnPF-_sq8ZUFnbRM","at":"2027-01-08T10:32:36.482Z","grant":"1mbtdq0vd6gfedv023df8aeq","event":"revocation","actor":"owner:alice","detail":{"what":"revoked"}}
1mbtdq0wqg0je7c7ch9q40f2	1	{"seq":1,"previous":"1mbtdq0wqg0je7c7ch9q40f2","at":"2027-01-08T10:32:36.503Z","grant":"1mbtdq0wqg0je7c7ch9q40f2","event":"request","actor":"client:irBz2pX4b-C-0bbSYKsBBUFr0bohrWdIIdwfOAEQctQ","detail":{"what":"grant","revision":1,"preview":"[\\"write\\"]","digest":"VffPgO2EGn0as9q00zjrpVOQJD36pBG2jWLLUO33eXo"}}
1mbtdq0wqg0je7c7ch9q40f2	2	{"seq":2,"previous":"Qv-ueJcJFWZMMVrmjj3Kf5c2udpPtKEcnLoLgx2uRvw","at":"2027-01-08T10:32:36.503Z","grant":"1mbtdq0wqg0je7c7ch9q40f2","event":"decision","actor":"rule:helper","detail":{"what":"approved","revision":1}}
1mbtdq0wqg0je7c7ch9q40f2	3	{"seq":3,"previous":"x64wRVEe4-PhNOwrb0PspVtMOp3zhikvvIfHFD1Lii4","at":"2027-01-08T10:32:36.503Z","grant":"1mbtdq0wqg0je7c7ch9q40f2","event":"issue","actor":"client:irBz2pX4b-C-0bbSYKsBBUFr0bohrWdIIdwfOAEQctQ","detail":{"what":"issued","revision":1}}
1mbtdq0wwkzatb8aqeq9vbea	1	{"seq":1,"previous":"1mbtdq0wwkzatb8aqeq9vbea","at":"2027-01-08T10:32:36.508Z","grant":"1mbtdq0wwkzatb8aqeq9vbea","event":"request","actor":"client:irBz2pX4b-C-0bbSYKsBBUFr0bohrWdIIdwfOAEQctQ","detail":{"what":"grant","revision":1,"preview":"[\\"read\\"]","digest":"ii0Lh-jHEsyOBsXD-N5ef53I7cygMHmnrsDLZDYpSSc"}}
1mbtdq0wwkzatb8aqeq9vbea	2	{"seq":2,"previous":"Gb-WhRVrfk_Hl7OwN0jOHDNO9npil7rOmRSj71ujb3Y","at":"2027-01-08T10:32:36.508Z","grant":"1mbtdq0wwkzatb8aqeq9vbea","event":"decision","actor":"rule:helper","detail":{"what":"approved","revision":1}}
1mbtdq0wwkzatb8aqeq9vbea	3	{"seq":3,"previous":"SHAW--t0cCjVLiccwFnVzMtrwacYd22opMyO8eKCIwc","at":"2027-01-08T10:32:36.508Z","grant":"1mbtdq0wwkzatb8aqeq9vbea","event":"issue","actor":"client:irBz2pX4b-C-0bbSYKsBBUFr0bohrWdIIdwfOAEQctQ","detail":{"what":"issued","revision":1}}
1mbtdq0xmnh6rez0aja1qxn1	1	{"seq":1,"previous":"1mbtdq0xmnh6rez0aja1qxn1","at":"2027-01-08T10:32:36.532Z","grant":"1mbtdq0xmnh6rez0aja1qxn1","event":"request","actor":"client:FBNfyr4jXXdygiN7OvrcNIwHvmCO68g1IqRSMw0FLyU","detail":{"what":"grant","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"issues.list\\":{\\"repository\\":{\\"regex\\":\\"acme/.*\\"}}},\\"ceilings\\":{\\"issues.list\\":{\\"calls\\":1}}}]","digest":"XH5u3JxbKax0Ewcra69eU-LbN8UCqy5QqdddksJVpQ0"}}
1mbtdq0xmnh6rez0aja1qxn1	2	{"seq":2,"previous":"Z4PQOD8UYG-LCLDzIsdHs72YfVjkLh2c_pxqDpZD2K8","at":"2027-01-08T10:32:36.532Z","grant":"1mbtdq0xmnh6rez0aja1qxn1","event":"decision","actor":"rule:payer","detail":{"what":"approved","revision":1}}
1mbtdq0xmnh6rez0aja1qxn1	3	{"seq":3,"previous":"SDixPQyhuh1oPcHy98B21kxTVOSGeAmpYds9159RkNc","at":"2027-01-08T10:32:36.532Z","grant":"1mbtdq0xmnh6rez0aja1qxn1","event":"issue","actor":"client:FBNfyr4jXXdygiN7OvrcNIwHvmCO68g1IqRSMw0FLyU","detail":{"what":"issued","revision":1}}
1mbtdq0xmnh6rez0aja1qxn1	4	{"seq":4,"previous":"MOxMSl_kN-GlAcDnJtxhZ4iZf13jSoNB38lXD9YmJBg","at":"2027-01-08T10:32:36.537Z","grant":"1mbtdq0xmnh6rez0aja1qxn1","event":"reservation","actor":"resource_server:tools","detail":{"what":"allowed","reservation":"xhc25t9kZ7Xyqnwti8T0pg","operation":"issues.list","preview":"{\\"repository\\":\\"acme/docs\\"}","digest":"vwxuGA0HSojADDRzz5KJ3bpla3LYlYgnrm_piz0siQA"}}
1mbtdq0xmnh6rez0aja1qxn1	5	{"seq":5,"previous":"SQBqYXUXm5vStX8wKUGkEP9cuhaO9Nu3FSG0ckzhYZI","at":"2027-01-08T10:32:36.544Z","grant":"1mbtdq0xmnh6rez0aja1qxn1","event":"settlement","actor":"resource_server:tools","detail":{"what":"unknown","reservation":"xhc25t9kZ7Xyqnwti8T0pg","operation":"issues.list"}}
1mbtdq0ymwkwzgyv0aaxp3z9	1	{"seq":1,"previous":"1mbtdq0ymwkwzgyv0aaxp3z9","at":"2027-01-08T10:32:36.564Z","grant":"1mbtdq0ymwkwzgyv0aaxp3z9","event":"request","actor":"client:8ge8MWU7AtTbgixIKJhOxwh2wQDzcML6pZqVJT-mZhg","detail":{"what":"grant","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"issues.list\\":{\\"repository\\":{\\"regex\\":\\"acme/.*\\"}}},\\"ceilings\\":{\\"issues.list\\":{\\"calls\\":1}}}]","digest":"XH5u3JxbKax0Ewcra69eU-LbN8UCqy5QqdddksJVpQ0"}}
1mbtdq0ymwkwzgyv0aaxp3z9	2	{"seq":2,"previous":"cxYu9c6dy7AcQtPv_1z6yVBUrWHpZ29dyzAafTSozNo","at":"2027-01-08T10:32:36.564Z","grant":"1mbtdq0ymwkwzgyv0aaxp3z9","event":"decision","actor":"rule:payer","detail":{"what":"approved","revision":1}}
1mbtdq0ymwkwzgyv0aaxp3z9	3	{"seq":3,"previous":"vZIXQCD3JQ2T_mHUSXQASGMS0Dyiom41YEQVQke7Avo","at":"2027-01-08T10:32:36.564Z","grant":"1mbtdq0ymwkwzgyv0aaxp3z9","event":"issue","actor":"client:8ge8MWU7AtTbgixIKJhOxwh2wQDzcML6pZqVJT-mZhg","detail":{"what":"issued","revision":1}}
1mbtdq0ymwkwzgyv0aaxp3z9	4	{"seq":4,"previous":"LjsqjEqqR22BAYukkB7Tjq-gd2pyjoQvUvwpbS5NjUQ","at":"2027-01-08T10:32:36.57Z","grant":"1mbtdq0ymwkwzgyv0aaxp3z9","event":"reservation","actor":"resource_server:tools","detail":{"what":"allowed","reservation":"mXq8rWYB01f1pz5NAA2dxQ","operation":"issues.list","preview":"{\\"repository\\":\\"acme/docs\\"}","digest":"vwxuGA0HSojADDRzz5KJ3bpla3LYlYgnrm_piz0siQA"}}
1mbtdq0xmnh6rez0aja1qxn1	6	{"seq":6,"previous":"gv9usNmsio9B_AG8ceU-vvoVd8wgWLm9wy4Qz_HBEwk","at":"2027-01-08T10:32:36.573Z","grant":"1mbtdq0xmnh6rez0aja1qxn1","event":"revocation","actor":"server","detail":{"what":"revoked","reason":"its standing rule no longer allows it"}}
1mbtdq0wqg0je7c7ch9q40f2	4	{"seq":4,"previous":"kKGeEdVtmQpFxTag7dQkB4QVuDqwFmIgQbH4df_VvDM","at":"2027-01-08T10:32:36.573Z","grant":"1mbtdq0wqg0je7c7ch9q40f2","event":"revocation","actor":"server","detail":{"what":"revoked","reason":"its standing rule no longer allows it"}}
1mbtdq0ymwkwzgyv0aaxp3z9	5	{"seq":5,"previous":"nPm_Pcve6m68QhzxmVoN9_EeMTdPE865Uh_YXOcCPwQ","at":"2027-01-08T10:32:36.58Z","grant":"1mbtdq0ymwkwzgyv0aaxp3z9","event":"settlement","actor":"resource_server:tools","detail":{"what":"used","reservation":"mXq8rWYB01f1pz5NAA2dxQ","operation":"issues.list"}}
1mbtdq0zdmfstk5vwb8yn9bx	1	{"seq":1,"previous":"1mbtdq0zdmfstk5vwb8yn9bx","at":"2027-01-08T10:32:36.589Z","grant":"1mbtdq0zdmfstk5vwb8yn9bx","event":"request","actor":"client:FBNfyr4jXXdygiN7OvrcNIwHvmCO68g1IqRSMw0FLyU","detail":{"what":"grant","revision":1,"preview":"[\\"read\\"]","digest":"ii0Lh-jHEsyOBsXD-N5ef53I7cygMHmnrsDLZDYpSSc"}}
1mbtdq0zdmfstk5vwb8yn9bx	2	{"seq":2,"previous":"3uAF9LAEyNtJeeoAPKqaL9RTWFC_cq_4egB76VaUNH8","at":"2027-01-08T10:32:36.589Z","grant":"1mbtdq0zdmfstk5vwb8yn9bx","event":"decision","actor":"rule:stopped","detail":{"what":"approved","revision":1}}
1mbtdq0zdmfstk5vwb8yn9bx	3	{"seq":3,"previous":"6VgIx6kNTpn2FkvdgeJezBNEF3dQH71haFywJxNWrUc","at":"2027-01-08T10:32:36.589Z","grant":"1mbtdq0zdmfstk5vwb8yn9bx","event":"issue","actor":"client:FBNfyr4jXXdygiN7OvrcNIwHvmCO68g1IqRSMw0FLyU","detail":{"what":"issued","revision":1}}
1mbtdq0zdmfstk5vwb8yn9bx	4	{"seq":4,"previous":"K2LjBhO8Hh4C8aw0Te0t_c_Dagjz6CYSEzSW3VTMHLE","at":"2027-01-08T10:32:36.606Z","grant":"1mbtdq0zdmfstk5vwb8yn9bx","event":"revocation","actor":"server","detail":{"what":"revoked","reason":"its owner stopped everything"}}
1mbtdq1194k02dskxja8rwmv	1	{"seq":1,"previous":"1mbtdq1194k02dskxja8rwmv","at":"2027-01-08T10:32:36.649Z","grant":"1mbtdq1194k02dskxja8rwmv","event":"request","actor":"client:P_va3_mSC2a4XsPuonSmAB0KDwJcUuL_mPOXRCPW1f4","detail":{"what":"grant","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"issues.list\\":{\\"repository\\":{\\"regex\\":\\"acme/.*\\"}}},\\"ceilings\\":{\\"issues.list\\":{\\"calls\\":2}}}]","digest":"fEq3pqE-KH8-4CdwD9LuAN4ollSObyDHZvqf8wTuKME"}}
1mbtdq1194k02dskxja8rwmv	2	{"seq":2,"previous":"PNgnX82nyQihq1pdjqU7z2_15WUOwvgFRVba8gErk54","at":"2027-01-08T10:32:36.661Z","grant":"1mbtdq1194k02dskxja8rwmv","event":"decision","actor":"owner:alice","detail":{"what":"approved","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"issues.list\\":{\\"repository\\":{\\"regex\\":\\"acme/.*\\"}}},\\"ceilings\\":{\\"issues.list\\":{\\"calls\\":2}}}]","digest":"fEq3pqE-KH8-4CdwD9LuAN4ollSObyDHZvqf8wTuKME"}}
1mbtdq1194k02dskxja8rwmv	3	{"seq":3,"previous":"a_RIc3Ap0gNlTTdCbBX013nODnDEjlPnd4LPkxc4R6s","at":"2027-01-08T10:32:36.667Z","grant":"1mbtdq1194k02dskxja8rwmv","event":"issue","actor":"client:P_va3_mSC2a4XsPuonSmAB0KDwJcUuL_mPOXRCPW1f4","detail":{"what":"issued","revision":1}}
1mbtdq13q0s8r3d76w9j3dwc	1	{"seq":1,"previous":"1mbtdq13q0s8r3d76w9j3dwc","at":"2027-01-08T10:32:36.727Z","grant":"1mbtdq13q0s8r3d76w9j3dwc","event":"request","actor":"client:w47SGgACzs85Ry30py2nE6In8MTccKLtTgOkPnEaHXk","detail":{"what":"grant","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"issues.list\\":{\\"repository\\":{\\"regex\\":\\"acme/.*\\"}}},\\"ceilings\\":{\\"issues.list\\":{\\"calls\\":2}}}]","digest":"fEq3pqE-KH8-4CdwD9LuAN4ollSObyDHZvqf8wTuKME"}}
1mbtdq13q0s8r3d76w9j3dwc	2	{"seq":2,"previous":"ML8y19eEN-CBUk-60fsEpbQPI1KatSQdJORJYVBJ1a0","at":"2027-01-08T10:32:36.736Z","grant":"1mbtdq13q0s8r3d76w9j3dwc","event":"decision","actor":"owner:dave","detail":{"what":"approved","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"issues.list\\":{\\"repository\\":{\\"regex\\":\\"acme/.*\\"}}},\\"ceilings\\":{\\"issues.list\\":{\\"calls\\":2}}}]","digest":"fEq3pqE-KH8-4CdwD9LuAN4ollSObyDHZvqf8wTuKME"}}
1mbtdq13q0s8r3d76w9j3dwc	3	{"seq":3,"previous":"brM9fcsI8WigCChhvb24Lc_rGSzRPdUPEEeze92pW4U","at":"2027-01-08T10:32:36.741Z","grant":"1mbtdq13q0s8r3d76w9j3dwc","event":"issue","actor":"client:w47SGgACzs85Ry30py2nE6In8MTccKLtTgOkPnEaHXk","detail":{"what":"issued","revision":1}}
1mbtdq13q0s8r3d76w9j3dwc	4	{"seq":4,"previous":"tom6CHBqhbfJE8fkXca5Nm1i42lpFuQzjqK2kQYkyM8","at":"2027-01-08T10:32:36.745Z","grant":"1mbtdq13q0s8r3d76w9j3dwc","event":"reservation","actor":"resource_server:tools","detail":{"what":"allowed","reservation":"UWhFKvgHAxQTVs-45IY9QA","operation":"issues.list","preview":"{\\"repository\\":\\"acme/docs\\"}","digest":"vwxuGA0HSojADDRzz5KJ3bpla3LYlYgnrm_piz0siQA"}}
1mbtdq13q0s8r3d76w9j3dwc	5	{"seq":5,"previous":"GPNBhI7QCVke3r71oSYF2DjvrUpUCs7vt3nnbCUmXYs","at":"2027-01-08T10:32:36.75Z","grant":"1mbtdq13q0s8r3d76w9j3dwc","event":"settlement","actor":"resource_server:tools","detail":{"what":"unknown","reservation":"UWhFKvgHAxQTVs-45IY9QA","operation":"issues.list"}}
1mbtdq13q0s8r3d76w9j3dwc	6	{"seq":6,"previous":"tSjUv6JyySAG85uGOHHVzdeHYrTVO5peqvxg1pigsxM","at":"2027-01-08T10:32:36.763Z","grant":"1mbtdq13q0s8r3d76w9j3dwc","event":"revocation","actor":"server","detail":{"what":"revoked","reason":"its owner was removed or disabled"}}
1mbtdq16ej4gykpe9ybh6rgb	1	{"seq":1,"previous":"1mbtdq16ej4gykpe9ybh6rgb","at":"2027-01-08T10:32:36.814Z","grant":"1mbtdq16ej4gykpe9ybh6rgb","event":"request","actor":"client:w47SGgACzs85Ry30py2nE6In8MTccKLtTgOkPnEaHXk","detail":{"what":"grant","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"issues.list\\":{\\"repository\\":{\\"regex\\":\\"acme/.*\\"}}},\\"ceilings\\":{\\"issues.list\\":{\\"calls\\":2}}}]","digest":"fEq3pqE-KH8-4CdwD9LuAN4ollSObyDHZvqf8wTuKME"}}
1mbtdq16ej4gykpe9ybh6rgb	2	{"seq":2,"previous":"l4sAzBnRRAn7djHzUhjH5ChiEff2R98ddOXd9EHNF-I","at":"2027-01-08T10:32:36.824Z","grant":"1mbtdq16ej4gykpe9ybh6rgb","event":"decision","actor":"owner:erin","detail":{"what":"approved","revision":1,"preview":"[{\\"type\\":\\"agent_operation\\",\\"operations\\":{\\"issues.list\\":{\\"repository\\":{\\"regex\\":\\"acme/.*\\"}}},\\"ceilings\\":{\\"issues.list\\":{\\"calls\\":2}}}]","digest":"fEq3pqE-KH8-4CdwD9LuAN4ollSObyDHZvqf8wTuKME"}}
1mbtdq16ej4gykpe9ybh6rgb	3	{"seq":3,"previous":"J8gKFMdsf92d3wXlvXgBaA9oUxI4nk2r4YyUd7CNI-s","at":"2027-01-08T10:32:36.829Z","grant":"1mbtdq16ej4gykpe9ybh6rgb","event":"issue","actor":"client:w47SGgACzs85Ry30py2nE6In8MTccKLtTgOkPnEaHXk","detail":{"what":"issued","revision":1}}
1mbtdq16ej4gykpe9ybh6rgb	4	{"seq":4,"previous":"TrXFjAsRAI487u-Hbw8OiH_6vqdjHXOWjTOoQljM_zY","at":"2027-01-08T10:32:36.842Z","grant":"1mbtdq16ej4gykpe9ybh6rgb","event":"revocation","actor":"server","detail":{"what":"revoked","reason":"its owner was removed or disabled"}}
\.


--
-- Data for Name: grants; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.grants (id, stamp, owner, parent, state, due_at, doc) FROM stdin;
1mbtdq0s2c8kcm3p3g9crvxx	-2956742457107859565	alice/1	\N	approved	4999404356386	{"id":"1mbtdq0s2c8kcm3p3g9crvxx","origin":{"root":{"rule":{"name":"bot","since":1}}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"T-5amu9S6QcYgYe_ga_TXkmvX1d0PFb82rwrZLOn4Iw","kty":"OKP","x":"BLJjJ4OHrUXMY1MjUuFJJLulIXQJdQ6m33AVd25wQiw"}},"display":{},"owner":{"name":"alice","since":1},"created_at":1799404356386,"revision":1,"continuation":{"digest":"RSA_hvTh4w3p1UOWFJwcO5ely5WwTaHuUHqk5-TdDoQ","poll_after":1799404361386},"approval":{"nodes":[{"number":1,"version":0,"right":{"type":"agent_operation","operations":{"payment.create":{"amount":{"range":{"max":"100"}}}},"ceilings":{"payment.create":{"calls":3},"payment.create.amount":{"total":"100"}}},"above":{"rule":"4TRe2qejflFZ1Xv7WOKm1N"},"epoch":1,"until":4999404356386}],"tokens":{"items":[1]}},"tokens":[{"number":2,"digest":"ekv1MVP1TPH4Efa4bx7j03Su1UqzUwtHG73z_qRkgtI","management_digest":"dbGoOohsmRHktG61xUVtCwjKlFoy51SaBWJqTz6RwUM","nodes":[[1,0]],"issued_at":1799404356386,"expires_at":4999404356386}],"last_number":2,"unreviewed_changes":0,"due_at":4999404356386}
1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx	6612415704957483575	alice/1	1mbtdq0s2c8kcm3p3g9crvxx	approved	4999404356386	{"id":"1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx","ancestors":["1mbtdq0s2c8kcm3p3g9crvxx"],"origin":{"child":{"assertion_jti":"Dk1_TPb8c6YtX3n9tTq_Xg","offers":[{"number":1,"right":{"type":"agent_operation","operations":{"payment.create":{"amount":{"range":{"max":"100"}}}},"ceilings":{"payment.create":{"calls":3},"payment.create.amount":{"total":"100"}}},"above":[1,0]}]}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"9nVm4ZWEmJOpHcbkdht_-2V4JWy1UTc3WO5UluW6CCY","kty":"OKP","x":"l2FA_OCtkWo3k_6aLZJyq8NjQMkxxSwU6yhfL7qYSko"}},"display":{},"owner":{"name":"alice","since":1},"created_at":1799404356405,"revision":1,"continuation":{"digest":"2z9leBa8m0QUrvYvPI1l1iHeJGgzFxjz-OGJtr7gX6M","poll_after":1799404361405},"approval":{"nodes":[{"number":2,"version":0,"right":{"type":"agent_operation","operations":{"payment.create":{"amount":{"range":{"max":"100"}}}},"ceilings":{"payment.create":{"calls":3},"payment.create.amount":{"total":"100"}}},"above":{"parent":[1,0]},"shares":[{"number":1,"ceilings":{"payment.create":{"calls":3},"payment.create.amount":{"total":"100"}}}],"epoch":1,"until":4999404356386}],"tokens":{"items":[2]}},"tokens":[{"number":3,"digest":"Iwj4-dJ8UU4nDfv1-SSfauqFF4LW56Xdif26GzpSbfI","management_digest":"ZrRWEl0mK73tooVGqqHZ_yLNeHM4Yi8gj0eaw_hbbMk","nodes":[[2,0]],"issued_at":1799404356405,"expires_at":4999404356386}],"last_number":3,"unreviewed_changes":0,"due_at":4999404356386}
1mbtdq0v69mn0czeyeyn0tj41mbtdq0s2c8kcm3p3g9crvxx	-2582650795699038905	alice/1	1mbtdq0s2c8kcm3p3g9crvxx	pending	4999404356454	{"id":"1mbtdq0v69mn0czeyeyn0tj41mbtdq0s2c8kcm3p3g9crvxx","ancestors":["1mbtdq0s2c8kcm3p3g9crvxx"],"origin":"ask","key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"T-5amu9S6QcYgYe_ga_TXkmvX1d0PFb82rwrZLOn4Iw","kty":"OKP","x":"BLJjJ4OHrUXMY1MjUuFJJLulIXQJdQ6m33AVd25wQiw"}},"display":{},"owner":{"name":"alice","since":1},"created_at":1799404356454,"revision":1,"continuation":{"digest":"j8kieS-ZXzpta90jGhEsuCm_Fby-PYnnsS65oP1c16U","poll_after":1799404361454},"pending":{"wanted":{"items":[{"type":"agent_operation","operations":{"issues.list":{"repository":{"regex":"acme/.*"}}},"ceilings":{"issues.list":{"calls":1}}}]},"new_items":[0],"expires_at":4999404356454},"counted_undecided":true,"tokens":[],"last_number":0,"unreviewed_changes":0,"due_at":4999404356454}
1mbtdq0vd6gfedv023df8aeq	-2233722155692251859	alice/1	\N	revoked	4996204356482	{"id":"1mbtdq0vd6gfedv023df8aeq","origin":{"root":{"rule":{"name":"bot","since":1}}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"T-5amu9S6QcYgYe_ga_TXkmvX1d0PFb82rwrZLOn4Iw","kty":"OKP","x":"BLJjJ4OHrUXMY1MjUuFJJLulIXQJdQ6m33AVd25wQiw"}},"display":{},"owner":{"name":"alice","since":1},"created_at":1799404356461,"revision":1,"continuation":{"digest":"paUomhX9QQTuu_Ywe4jKj1YPs4zzSMYHKt08o74Drbo","poll_after":1799404361461},"approval":{"nodes":[{"number":1,"version":0,"right":{"type":"agent_operation","operations":{"payment.create":{"amount":{"range":{"max":"100"}}}},"ceilings":{"payment.create":{"calls":3},"payment.create.amount":{"total":"100"}}},"above":{"rule":"4TRe2qejflFZ1Xv7WOKm1N"},"epoch":1,"until":4999404356461}],"tokens":{"items":[1]}},"tokens":[{"number":2,"digest":"r8dy0g_m-hxeoto8WT-Kq-bGGIH3DMpMKnjkI2oN4MM","management_digest":"d_4EK0QMxIIVvlKWOqNAlpiMVkQoVFaJfOc9OTdc5lQ","nodes":[[1,0]],"issued_at":1799404356461,"expires_at":4999404356461}],"last_number":2,"end":{"state":"revoked","at":1799404356482},"unreviewed_changes":0,"due_at":4996204356482}
1mbtdq0wwkzatb8aqeq9vbea	-7495815156059331959	alice/1	\N	approved	4999404356508	{"id":"1mbtdq0wwkzatb8aqeq9vbea","origin":{"root":{"rule":{"name":"helper","since":2}}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"irBz2pX4b-C-0bbSYKsBBUFr0bohrWdIIdwfOAEQctQ","kty":"OKP","x":"ErMVnv4t_X0bQeGFhwK7GpGyFSUsyxLk5H6JcfCBZ34"}},"display":{},"owner":{"name":"alice","since":1},"created_at":1799404356508,"revision":1,"continuation":{"digest":"RyENisLGXtzvTuf95LOZqy1fD8cTFslYyu9gLngeH-s","poll_after":1799404361508},"approval":{"nodes":[{"number":1,"version":0,"right":"read","above":{"rule":"bzZYgipz3EwdCbpkoGLQ0e"},"epoch":2,"until":4999404356508}],"tokens":{"items":[1]}},"tokens":[{"number":2,"digest":"MRPMVxvVHUWHDfxkTjrkYqBuzfr7TcPsgBpO_8RcCZQ","management_digest":"czi_vB0XMjK39RlnMR1H0rQfpo1OtUgAPd0XZ8E4vDE","nodes":[[1,0]],"issued_at":1799404356508,"expires_at":4999404356508}],"last_number":2,"unreviewed_changes":0,"due_at":4999404356508}
1mbtdq0wqg0je7c7ch9q40f2	1391665120158590157	alice/1	\N	revoked	4996204356573	{"id":"1mbtdq0wqg0je7c7ch9q40f2","origin":{"root":{"rule":{"name":"helper","since":2}}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"irBz2pX4b-C-0bbSYKsBBUFr0bohrWdIIdwfOAEQctQ","kty":"OKP","x":"ErMVnv4t_X0bQeGFhwK7GpGyFSUsyxLk5H6JcfCBZ34"}},"display":{},"owner":{"name":"alice","since":1},"created_at":1799404356503,"revision":1,"continuation":{"digest":"wadlFJFfYg9QoMiVeJ303tCSlVPoxlpY-4_9sbkHYFY","poll_after":1799404361503},"approval":{"nodes":[{"number":1,"version":0,"right":"write","above":{"rule":"vCQ0oS_s-hkatmtWpn-P4l"},"epoch":2,"until":4999404356503}],"tokens":{"items":[1]}},"tokens":[{"number":2,"digest":"eIXa5VppxSies44_5oBQl81C3wP2HWNE1SmLz1x9P44","management_digest":"yijLC63Fp_T2-kZnrjmuY5re_sbo2IT_VT1-j1p4xLU","nodes":[[1,0]],"issued_at":1799404356503,"expires_at":4999404356503}],"last_number":2,"end":{"state":"revoked","at":1799404356573},"unreviewed_changes":0,"due_at":4996204356573}
1mbtdq0ymwkwzgyv0aaxp3z9	374481935006875097	alice/1	\N	approved	4999404356564	{"id":"1mbtdq0ymwkwzgyv0aaxp3z9","origin":{"root":{"rule":{"name":"payer","since":7}}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"8ge8MWU7AtTbgixIKJhOxwh2wQDzcML6pZqVJT-mZhg","kty":"OKP","x":"dtk5YtlEgzaYX-IIyLDDpUOEy_iriq-BfGVdZAz7MVY"}},"display":{},"owner":{"name":"alice","since":1},"created_at":1799404356564,"revision":1,"continuation":{"digest":"kKHISRXXwG-8OskaoZbfxZUL8m7xML94NbIWg5YmxtQ","poll_after":1799404361564},"approval":{"nodes":[{"number":1,"version":0,"right":{"type":"agent_operation","operations":{"issues.list":{"repository":{"regex":"acme/.*"}}},"ceilings":{"issues.list":{"calls":1}}},"above":{"rule":"vjkC2XdQ8474TckInZew0D"},"epoch":7,"until":4999404356564}],"tokens":{"items":[1]}},"tokens":[{"number":2,"digest":"io1m5eBhPENBzPHEGdDWNoHotQqznbG9KTI9OA_mFTY","management_digest":"ClFtMQx2LfPeC9HNv1oZdLWIu9vKk2UzKHdkbUCoZ6o","nodes":[[1,0]],"issued_at":1799404356564,"expires_at":4999404356564}],"last_number":2,"unreviewed_changes":0,"due_at":4999404356564}
1mbtdq0xmnh6rez0aja1qxn1	1391665120158590157	bob/1	\N	revoked	4996204356573	{"id":"1mbtdq0xmnh6rez0aja1qxn1","origin":{"root":{"rule":{"name":"payer","since":5}}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"FBNfyr4jXXdygiN7OvrcNIwHvmCO68g1IqRSMw0FLyU","kty":"OKP","x":"9yG94YpSF5hPQL5awoAICvDjsut9sRAW0jQxEvk1Y8g"}},"display":{},"owner":{"name":"bob","since":1},"created_at":1799404356532,"revision":1,"continuation":{"digest":"-DpH4VtujxoOSpamPxsU-HCX4wBtG9CD2wIwUqgyGvg","poll_after":1799404361532},"approval":{"nodes":[{"number":1,"version":0,"right":{"type":"agent_operation","operations":{"issues.list":{"repository":{"regex":"acme/.*"}}},"ceilings":{"issues.list":{"calls":1}}},"above":{"rule":"vjkC2XdQ8474TckInZew0D"},"epoch":5,"until":4999404356532}],"tokens":{"items":[1]}},"tokens":[{"number":2,"digest":"RWtAImtthxRTw0lEkzHXAmbUsVbv43Gnx1uTpSB-VA4","management_digest":"nB8eP6DdrD3y-Hp5yqVo_sw1PhQ7UVMVI74lugGkJ8c","nodes":[[1,0]],"issued_at":1799404356532,"expires_at":4999404356532}],"last_number":2,"end":{"state":"revoked","at":1799404356573},"unreviewed_changes":0,"due_at":4996204356573}
1mbtdq0zdmfstk5vwb8yn9bx	759818572281764195	bob/1	\N	revoked	4996204356606	{"id":"1mbtdq0zdmfstk5vwb8yn9bx","origin":{"root":{"rule":{"name":"stopped","since":8}}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"FBNfyr4jXXdygiN7OvrcNIwHvmCO68g1IqRSMw0FLyU","kty":"OKP","x":"9yG94YpSF5hPQL5awoAICvDjsut9sRAW0jQxEvk1Y8g"}},"display":{},"owner":{"name":"bob","since":1},"created_at":1799404356589,"revision":1,"continuation":{"digest":"jm4cnuyl2dS11Hd38ZTsnzgXF-YnfC5R1nPynJRQWD8","poll_after":1799404361589},"approval":{"nodes":[{"number":1,"version":0,"right":"read","above":{"rule":"bzZYgipz3EwdCbpkoGLQ0e"},"epoch":8,"until":4999404356589}],"tokens":{"items":[1]}},"tokens":[{"number":2,"digest":"a0hSHubLZkXslEOVec2UR_5l_nH2o0mYL-o9JjCBkhA","management_digest":"rxiUZx5XJEZi4R948bCwBt-O_uct68lSXa17ZkzMShM","nodes":[[1,0]],"issued_at":1799404356589,"expires_at":4999404356589}],"last_number":2,"end":{"state":"revoked","at":1799404356606},"unreviewed_changes":0,"due_at":4996204356606}
1mbtdq1194k02dskxja8rwmv	2934996659117508855	alice/1	\N	approved	4999404356661	{"id":"1mbtdq1194k02dskxja8rwmv","origin":{"root":{}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"P_va3_mSC2a4XsPuonSmAB0KDwJcUuL_mPOXRCPW1f4","kty":"OKP","x":"ys2XRFfWeECqJlThaqk0L15dP94CzRMfYoKthC9pvUw"}},"display":{},"owner":{"name":"alice","since":1},"identity":{"user":[],"asked":{"opaque":true,"iss_sub":false,"email":true,"id_token":false,"about":[]},"shown":true,"wrong_user":false,"release":{"asked":{"opaque":true,"iss_sub":false,"email":true,"id_token":false,"about":[]},"pairwise":"GvKOwUG8F5c6slLTZGZKiv1Zgw2Mcw9W","email":"alice@example.com","updated_at":1799404356661,"at":1799404356661}},"created_at":1799404356649,"revision":1,"continuation":{"digest":"n3X-_1u08S6SRhSEPRH99HPut7NcWB3ax_bjdmLsbc8","last_call":{"token_digest":"DNg-NmRYCVVyPlY_C1riRPAoeMXHodSm32J9H7N5TGg","content_digest":"47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU","salt":"sshyNgSILdG1AIi_YFEHuhbbmDex68Ks"},"poll_after":1799404361667},"approval":{"nodes":[{"number":1,"version":0,"right":{"type":"agent_operation","operations":{"issues.list":{"repository":{"regex":"acme/.*"}}},"ceilings":{"issues.list":{"calls":2}}},"above":"owner","epoch":9,"until":4999404356661}],"tokens":{"items":[1]}},"notice":{"news":"approved","told":true},"tokens":[{"number":2,"digest":"zcpR244kJu92EeCpCk4ogWs2anduGhzs1TvZQacEjWE","management_digest":"zp5X4cZMY4sAoMmW7J4pzGomMa1l98F_wRCScSctXEc","nodes":[[1,0]],"issued_at":1799404356667,"expires_at":4999404356661}],"last_number":2,"unreviewed_changes":0,"due_at":4999404356661}
1mbtdq13q0s8r3d76w9j3dwc	1352715666306784685	dave/10	\N	revoked	4996204356763	{"id":"1mbtdq13q0s8r3d76w9j3dwc","origin":{"root":{}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"w47SGgACzs85Ry30py2nE6In8MTccKLtTgOkPnEaHXk","kty":"OKP","x":"KiprVPI06uN5kjnJ2Ovy3bliw443VGCNCUxv2stiARs"}},"display":{},"owner":{"name":"dave","since":10},"identity":{"user":[],"asked":{"opaque":true,"iss_sub":false,"email":true,"id_token":false,"about":[]},"shown":true,"wrong_user":false,"release":{"asked":{"opaque":true,"iss_sub":false,"email":true,"id_token":false,"about":[]},"pairwise":"a3oomwSx-b-hwn8yKNqD5aNgV4IfNFD2","email":"dave@example.com","updated_at":1799404356736,"at":1799404356736}},"created_at":1799404356727,"revision":1,"continuation":{"digest":"kSIkw0CZQw1vuyZmtnbjBhIF0b69Lo2lNmSS6kjQoro","last_call":{"token_digest":"Cgxs1x7QTSSHgWIV_x5rkWiZXW_bPy9uO5IHmZdNaQQ","content_digest":"47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU","salt":"pkzV7XoibDpQ2vO3bEAxe9XUBQCZJLLd"},"poll_after":1799404361741},"approval":{"nodes":[{"number":1,"version":0,"right":{"type":"agent_operation","operations":{"issues.list":{"repository":{"regex":"acme/.*"}}},"ceilings":{"issues.list":{"calls":2}}},"above":"owner","epoch":10,"until":4999404356736}],"tokens":{"items":[1]}},"notice":{"news":"approved","told":true},"tokens":[{"number":2,"digest":"hzk6iwRQ_JByODhyGnJiEJ5025lp_eUqZV-LhF9XHCI","management_digest":"HQtur6yYfUyBIMIq8wrARGEHGMhNMGiJAoeqH0BVlM4","nodes":[[1,0]],"issued_at":1799404356741,"expires_at":4999404356736}],"last_number":2,"end":{"state":"revoked","at":1799404356763},"unreviewed_changes":0,"due_at":4996204356763}
1mbtdq16ej4gykpe9ybh6rgb	8984262096328041377	erin/12	\N	revoked	4996204356842	{"id":"1mbtdq16ej4gykpe9ybh6rgb","origin":{"root":{}},"key":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"w47SGgACzs85Ry30py2nE6In8MTccKLtTgOkPnEaHXk","kty":"OKP","x":"KiprVPI06uN5kjnJ2Ovy3bliw443VGCNCUxv2stiARs"}},"display":{},"owner":{"name":"erin","since":12},"identity":{"user":[],"asked":{"opaque":true,"iss_sub":false,"email":true,"id_token":false,"about":[]},"shown":true,"wrong_user":false,"release":{"asked":{"opaque":true,"iss_sub":false,"email":true,"id_token":false,"about":[]},"pairwise":"lWalngIZIW4HvzC7eNvtrnNXbG-UrywE","email":"erin@example.com","updated_at":1799404356824,"at":1799404356824}},"created_at":1799404356814,"revision":1,"continuation":{"digest":"gIafFqKga3M7KyoEiVguNZc9LHVoq8qTt4pvIJEHw4Q","last_call":{"token_digest":"W3sBWf6rGdqJ-bcZL7yQIJwZAZ6EeLMu9hRDiavueBw","content_digest":"47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU","salt":"Su21gLeRBNCus_b62aJHmcCXyuYfW6xM"},"poll_after":1799404361829},"approval":{"nodes":[{"number":1,"version":0,"right":{"type":"agent_operation","operations":{"issues.list":{"repository":{"regex":"acme/.*"}}},"ceilings":{"issues.list":{"calls":2}}},"above":"owner","epoch":12,"until":4999404356824}],"tokens":{"items":[1]}},"notice":{"news":"approved","told":true},"tokens":[{"number":2,"digest":"fJB71bA6I6aeEmxJtjFVpIcFNg2FdezGn2vRNW9-jUg","management_digest":"0Fr4dNWTN1pUqmV6lXXgrEErPR32aB6iPmP_Uddx1aU","nodes":[[1,0]],"issued_at":1799404356829,"expires_at":4999404356824}],"last_number":2,"end":{"state":"revoked","at":1799404356842},"unreviewed_changes":0,"due_at":4996204356842}
\.


--
-- Data for Name: marks; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.marks (id, stamp, due_at, doc) FROM stdin;
aGXfshWcbCVP6_dnQ7Q0jA	-2956742457107859565	1799404581000	{"until":1799404551000}
FAWPpDmKqtPZa36HVyj2D9uD	6612415704957483575	1799404446000	{"until":1799404416000}
TPT9wywlJcpG_KfI3RGOBQ	6612415704957483575	1799404581000	{"until":1799404551000}
vLx-PIbyitx1b5s6j-k6aSTG	-2152001092574424809	1799407986415	{"holder":"tools/DRrPTe7Xu1h3npY7D7SXzw","until":1799407956415}
pJzBMMYnJhLNIZ6u5bVZIQ	7747167611530959883	1799404581000	{"until":1799404551000}
lpcEYd5T0Mr5E0z9nbxct8fD	6315254318219851663	1799407986427	{"holder":"tools/pWcGKHulDZaz0p4V0zBqeQ","until":1799407956427}
2U0c0JSoaqrwWB3c0l_CTg	-3575876786861912271	1799404581000	{"until":1799404551000}
unknown/s7wFmPgp2zNJsJa-0QLSt6sB	-3575876786861912271	\N	1
hSS_65Ysscu_GxsY2-UBXzuN	3277205277141982549	1799407986439	{"holder":"tools/dlaCl5W7ETaeV3zVOVXVoQ","until":1799407956439}
P4qQNT9XIYU49Ubn3KEvAshP	-660974548820368781	1799407986446	{"holder":"tools/zo_Tg-8YP16iEHFxRQ9VdA","until":1799407956446}
YmrnQg3NjZWV9LVPV2ygwA	-2582650795699038905	1799404581000	{"until":1799404551000}
hhn3ROWWjxW3qV1rJYB1fA	-7384772845967845141	1799404581000	{"until":1799404551000}
36-ybHSt7TO39aCgiiSljg	-2233722155692251859	1799404581000	{"until":1799404551000}
ibGS0Vd_TLXcRQibaJTzRQ	4627944098220051867	1799404581000	{"until":1799404551000}
VBatgE2_yemiLbEZurqV2g	1751167578337377909	1799404581000	{"until":1799404551000}
jj7kCyt9ZqUmoR88X5pDNw	-7495815156059331959	1799404581000	{"until":1799404551000}
2h62cVpv4X0IDemguFRlSg	-3892924749116275605	1799404581000	{"until":1799404551000}
WLZ7zUl6KeGGswmH0nIPiw	-2315110996363835089	1799404581000	{"until":1799404551000}
6EWenVunwgqqmaEcg5hvcQ	5159580786087512965	1799404581000	{"until":1799404551000}
vXc5834fcXxPoKmUZjyP6Q	-4535813038379251361	1799404581000	{"until":1799404551000}
W93vKpPzN2Tv93850rEW_ITN	-2528029969164777461	1799407986537	{"holder":"tools/xhc25t9kZ7Xyqnwti8T0pg","until":1799407956537}
RDbGJ8pTX67Zm368CuifZQ	4784092042270858529	1799404581000	{"until":1799404551000}
unknown/CWsBwJHsPeooApVwWXTd2cl4	4784092042270858529	\N	1
ZXpbLZtQ7PleBK5Ke7ecRA	1688556444979382695	1799404581000	{"until":1799404551000}
XSS4NyR3-a3cz434UjHQJw	-7160910125558315253	1799404581000	{"until":1799404551000}
0eX2_22D2asQEfCrJFyakg	374481935006875097	1799404581000	{"until":1799404551000}
p61s23VxbkcXrB6_xkt4TMfA	3809453593829468147	1799407986570	{"holder":"tools/mXq8rWYB01f1pz5NAA2dxQ","until":1799407956570}
71oZR63uIKNreTJgNNWIpQ	-6609264064522541271	1799404581000	{"until":1799404551000}
FNevxKhek7aBtJJzf7oMeg	168243442405812007	1799404581000	{"until":1799404551000}
OuWvkCd12j6yLcHv-3CYnQ	4353848170183787519	1799404581000	{"until":1799404551000}
Yy4XpK2QSHPBd4ycROsTLA	1268128333697252177	1799404581000	{"until":1799404551000}
-kIrnV5bQf3NyzPfmEKxng	-2506467788752584509	1799404581000	{"until":1799404551000}
5vZLfs8p92t5SiKUIN3IGg	2934996659117508855	1799404581000	{"until":1799404551000}
jrQhV8VR-kJ-Npp9BrqgnMF4	630543634138964477	1799663586672	{"holder":"dave","until":1799663556672}
u6VkXirf_ncAM594TB-dHQ	630543634138964477	1799404581000	{"until":1799404551000}
WuPhkL4e8aah51bCnXbDBg	-7489760229536456153	1799404581000	{"until":1799404551000}
SctAg_f-vDQRtPo0YXbpHg	1782615415280873031	1799404581000	{"until":1799404551000}
-VdjmeIec5KBgG1JOlLLuX6n	1048907744681723997	1799407986745	{"holder":"tools/UWhFKvgHAxQTVs-45IY9QA","until":1799407956745}
Joyq-FBC7FGud0S0gLW4jA	-800993902539897555	1799404581000	{"until":1799404551000}
unknown/rq5dbWtT1wE14i3QLGbr4oef	-800993902539897555	\N	1
-ex-TVLLa0Pm8ZaeTZ3piw	1881980310866174271	1799404581000	{"until":1799404551000}
EQyzBtenRSQjVaskvPyS0g	-8534623773633098237	1799404581000	{"until":1799404551000}
L-7onbnKsrIaZBeb-yjwruzx	-8534623773633098237	1799663586761	{"holder":"erin","until":1799663556761}
A7GQj-Sxd0O53jsMKtB48Q	3950861258251123805	1799404581000	{"until":1799404551000}
G2_oPxO8AVqmDj4Pxt47jg	777381947414332971	1799404581000	{"until":1799404551000}
mMSXkfBU5KyIbx3RSD3mqA	4653275966726555689	1799404581000	{"until":1799404551000}
agJunAO_2CesVY0Id1D-eA	-6929818255068591499	1799404581000	{"until":1799404551000}
2JjuDoYKNj2ZU2Lrc4QJEg	-2881839605891900477	1799404581000	{"until":1799404551000}
SqChVrgVy4L_5ky0c5TZ6A	-1110267345084392949	1799404581000	{"until":1799404551000}
i9wYwkG66jisyk1uWQdXpQ	-5540679154718422575	1799404581000	{"until":1799404551000}
S6HFxhxdWgJ_nHzdYzpZ4w	4371118196829018759	1799404581000	{"until":1799404551000}
2DakqCkeJnwyJsBqrVeqGzY8	-8833694009284595087	1799663586882	{"holder":"carol","until":1799663556882}
UPi5c8OwZ2uNXBXleVPeJQ	-8833694009284595087	1799404581000	{"until":1799404551000}
\.


--
-- Data for Name: registry; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.registry (id, stamp, owner, due_at, doc) FROM stdin;
keys	2227326963401299375	\N	\N	[{"alg":"EdDSA","crv":"Ed25519","kid":"1a73b13j-KdIYNuqGVCDxs_Wy0jMpsjCadEu0LgqN4c","kty":"OKP","x":"ufPSZCPcAYIosFVOeq7WmSd5KPihmq1skjL7n86SQiA"}]
pseudonyms	2227326963401299375	\N	\N	"Gc-UFmHTtzdNcMtiQNhsd9t3uQFGT-vA"
account/bob/1	-8095377127145461257	\N	\N	{"password":{"hash":"$argon2id$v=19$m=19456,t=2,p=1$LGbi3QoA+NXX0Qfsf5iRyg$VeF5VDtCg1kXCKE+/RxilLKlt/UndDS9cMHWfhkd+hg","declared":true},"passkeys":[],"invitation":null,"generation":1}
undecided/1/bot	-2582650795699038905	\N	4999407956454	{"count":1,"until":4999407956454}
undecided/1mbtdq0s2c8kcm3p3g9crvxx	-2582650795699038905	\N	4999407956454	{"count":1,"until":4999407956454}
account/alice/1	6777169462969648219	\N	\N	{"password":{"hash":"$argon2id$v=19$m=19456,t=2,p=1$6VKg+mERNfqSJNCHHL62dg$RwlCUzMW23MjSf3GI9pcqhSHeQ69T2Xh0kyqkyzFdrU","declared":true},"passkeys":[],"invitation":null,"generation":1}
pulse	-133092628395662113	\N	\N	{"history":"Ey5ST6zgRJMBmhW3ZRE4r6qkImi5azJh","beats":2,"rolled_back":false}
session/hMgtSuRUh_aV2IH-Y2KbpfpAbhyi7ck8OdbdBqcWB7I	-5635693116419619133	alice/1	1799447556636	{"owner":{"name":"alice","since":1},"generation":1,"origin_key_digest":null,"method":"password","started_at":1799404356636,"peer":"127.0.0.1","user_agent":""}
profile/alice	-7754856145703758025	\N	\N	{"owner":{"name":"alice","since":1},"email":"alice@example.com","since":1799404356661}
account/dave/10	-1932464944146036801	\N	\N	{"password":{"hash":"$argon2id$v=19$m=19456,t=2,p=1$HdzhXkmAzttaoYZb2avXzw$xBovflOm9dFaLGl5B4MtKuIPCrnKn8G+GwCaElgXWjY","declared":false},"passkeys":[],"invitation":null,"generation":0}
session/3PUJEBm9r0ajX_TSt0cptI73_BJPAVLQsZomRlop5cY	-1932464944146036801	dave/10	1799447556716	{"owner":{"name":"dave","since":10},"generation":0,"origin_key_digest":null,"method":"password","started_at":1799404356716,"peer":"127.0.0.1","user_agent":""}
profile/dave	1338035038137941589	\N	\N	{"owner":{"name":"dave","since":10},"email":"dave@example.com","since":1799404356736}
session/DsLa6FApu60ELG9p1hwhVKHY8J6EPbB-mZ3QzCLDEPI	-1526325767652471281	erin/12	1799447556806	{"owner":{"name":"erin","since":12},"generation":0,"origin_key_digest":null,"method":"password","started_at":1799404356806,"peer":"127.0.0.1","user_agent":""}
profile/erin	6060309986887994409	\N	\N	{"owner":{"name":"erin","since":12},"email":"erin@example.com","since":1799404356824}
catalog/tools	-6929818255068591499	\N	\N	{"issues.list":{"name":"issues.list","title":"List the issues","read_only":true}}
set-count/photos	-2881839605891900477	\N	\N	1
set/agnap-set-Ad7BnnUZ1u03DXLrBC11hFsSiluS_-2T	-2881839605891900477	\N	\N	{"server":"photos","access":["photo-api"],"format":null}
threshold/alice/1	-1110267345084392949	\N	\N	{"operations":["files.delete"],"amounts":{}}
front_ends/alice/1	-5540679154718422575	\N	1801996356853	[{"id":"iopo2kFQ3m7o","name":"desk","token_digest":"ivgEQbZlie-b32C7RbJMKUziW40kccZHWz1HGfIOUeE","created_at":1799404356853,"expires_at":1801996356853}]
interrupt/9_T-p9VrQtKtCSZMGuEP_ULQVraCAbGb	8701470622500547143	\N	8196204356454	{"id":"9_T-p9VrQtKtCSZMGuEP_ULQVraCAbGb","owner":"alice/1","thread":"1mbtdq0v69mn0czeyeyn0tj41mbtdq0s2c8kcm3p3g9crvxx","subject":{"consent":{"revision":1,"policy_version":"1.0.0","policy_hash":"sha256:eae7dbfab30f71d22c76090e86f62255616c73c23b82b075c1dc6f9c39f5cd94","permissions":[{"claim_id":"84bde66d5e500c0a3e52e0628a759d91","item":0,"name":"issues.list"}],"is_ask":true,"delegation":null,"expires_at":4999404356454}},"posed_at":1799404356867,"expires_at":4999404356454,"forget_at":8196204356454,"answered":null}
thread/1mbtdq0v69mn0czeyeyn0tj41mbtdq0s2c8kcm3p3g9crvxx	8701470622500547143	\N	8196204356454	{"open":["9_T-p9VrQtKtCSZMGuEP_ULQVraCAbGb"],"consents":[],"rating":null,"forget_at":8196204356454}
directory	-8833694009284595087	\N	\N	{"epoch":14,"entries":{"owners":{"alice":{"email":"alice@example.com","key":{"alg":"EdDSA","crv":"Ed25519","kid":"mL-hmAfld4o8HXSSMI9AX6AbBkWE1f26ZQPLHI_1F7E","kty":"OKP","x":"mtlAUdrU2Iiyh5RRb7Wci03nwufNB8NA4tvppLn11qE"},"key_declared":true,"declared":true,"admin":false,"disabled":false,"upstream":null,"ended_rules":[],"created":1,"since":1,"stopped_in":0},"bob":{"email":null,"key":{"alg":"EdDSA","crv":"Ed25519","kid":"ZYNNPV4MXys__Q7VeaAfltFpHu-j89f4kLIXf-61-Zg","kty":"OKP","x":"3rIPh6laVZbwqVqB_lS3n98a0MjjF90RbRm36dcqfS0"},"key_declared":true,"declared":true,"admin":true,"disabled":false,"upstream":null,"ended_rules":[],"created":1,"since":1,"stopped_in":9},"carol":{"email":"carol@example.com","key":null,"key_declared":false,"declared":false,"admin":false,"disabled":false,"upstream":null,"ended_rules":[],"created":14,"since":14,"stopped_in":0},"dave":{"email":"dave@example.com","key":null,"key_declared":false,"declared":false,"admin":false,"disabled":true,"upstream":null,"ended_rules":[],"created":10,"since":11,"stopped_in":0}},"resource_servers":{"photos":{"key":{"alg":"EdDSA","crv":"Ed25519","kid":"vvA-Y4YaBb-3QIathsqAkafJbk0iKrJ4xYq8ALnFMcw","kty":"OKP","x":"DyG1Lbbu0KUdoz3YfY1jk0xQ-o70oO5KSFHdfhkY0lY"},"proved_as":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"vvA-Y4YaBb-3QIathsqAkafJbk0iKrJ4xYq8ALnFMcw","kty":"OKP","x":"DyG1Lbbu0KUdoz3YfY1jk0xQ-o70oO5KSFHdfhkY0lY"}},"owners":["alice"],"reserves":false,"ceilings":{},"operations":["photos.*"],"rights":["photo-api"],"tokens":{"bearer":false,"format":null,"encryption_key":null,"may_derive":[]},"declared":true,"built_in":false,"seats":{"alice":1}},"tools":{"key":{"alg":"EdDSA","crv":"Ed25519","kid":"fkNZPMpm9G1Q36XUnswP3zvKgCzu9Jt1W0oMRbIoRv4","kty":"OKP","x":"9sxcRcvavGC2Ol3o3bnKpm0f2S6NIlDVzBVqQpiGDMY"},"proved_as":{"proof":"httpsig","jwk":{"alg":"EdDSA","crv":"Ed25519","kid":"fkNZPMpm9G1Q36XUnswP3zvKgCzu9Jt1W0oMRbIoRv4","kty":"OKP","x":"9sxcRcvavGC2Ol3o3bnKpm0f2S6NIlDVzBVqQpiGDMY"}},"owners":["*"],"reserves":true,"ceilings":{},"operations":["issues.*","payment.*","files.*"],"rights":["read","write"],"tokens":{"bearer":false,"format":null,"encryption_key":null,"may_derive":[]},"declared":true,"built_in":false,"seats":{"alice":1,"bob":1,"carol":14}}},"rules":{"bot":{"owner":"alice","key":{"alg":"EdDSA","crv":"Ed25519","kid":"T-5amu9S6QcYgYe_ga_TXkmvX1d0PFb82rwrZLOn4Iw","kty":"OKP","x":"BLJjJ4OHrUXMY1MjUuFJJLulIXQJdQ6m33AVd25wQiw"},"attestor":false,"items":[{"right":{"type":"agent_operation","operations":{"payment.create":{"amount":{"range":{"max":"100"}}}},"ceilings":{"payment.create":{"calls":3},"payment.create.amount":{"total":"100"}}},"fingerprint":"4TRe2qejflFZ1Xv7WOKm1N"}],"otherwise":"ask","delegation":{"mode":"automatic","max_depth":32},"finish_uris":[],"requests_per_minute":null,"suspended":false,"declared":true,"since":1},"helper":{"owner":"alice","key":{"alg":"EdDSA","crv":"Ed25519","kid":"irBz2pX4b-C-0bbSYKsBBUFr0bohrWdIIdwfOAEQctQ","kty":"OKP","x":"ErMVnv4t_X0bQeGFhwK7GpGyFSUsyxLk5H6JcfCBZ34"},"attestor":false,"items":[{"right":"read","fingerprint":"bzZYgipz3EwdCbpkoGLQ0e"},{"right":"write","fingerprint":"vCQ0oS_s-hkatmtWpn-P4l"}],"otherwise":"ask","delegation":{"mode":"manual","max_depth":3},"finish_uris":[],"requests_per_minute":1000,"suspended":false,"declared":false,"since":2},"payer":{"owner":"alice","key":{"alg":"EdDSA","crv":"Ed25519","kid":"8ge8MWU7AtTbgixIKJhOxwh2wQDzcML6pZqVJT-mZhg","kty":"OKP","x":"dtk5YtlEgzaYX-IIyLDDpUOEy_iriq-BfGVdZAz7MVY"},"attestor":false,"items":[{"right":{"type":"agent_operation","operations":{"issues.list":{"repository":{"regex":"acme/.*"}}},"ceilings":{"issues.list":{"calls":1}}},"fingerprint":"vjkC2XdQ8474TckInZew0D"}],"otherwise":"ask","delegation":{"mode":"manual","max_depth":3},"finish_uris":[],"requests_per_minute":1000,"suspended":false,"declared":false,"since":7},"stopped":{"owner":"bob","key":{"alg":"EdDSA","crv":"Ed25519","kid":"FBNfyr4jXXdygiN7OvrcNIwHvmCO68g1IqRSMw0FLyU","kty":"OKP","x":"9yG94YpSF5hPQL5awoAICvDjsut9sRAW0jQxEvk1Y8g"},"attestor":false,"items":[{"right":"read","fingerprint":"bzZYgipz3EwdCbpkoGLQ0e"}],"otherwise":"ask","delegation":{"mode":"manual","max_depth":3},"finish_uris":[],"requests_per_minute":1000,"suspended":true,"declared":false,"since":8}},"clients":{}},"narrowings":{"helper":[[3,["read"]]]}}
session/ltFo3HoNdepE6pVPhnhu4z6RdZer2GLIeLwGxKtDIiY	-831548866052029075	carol/14	1799447556924	{"owner":{"name":"carol","since":14},"generation":0,"origin_key_digest":null,"method":"password","started_at":1799404356924,"peer":"127.0.0.1","user_agent":""}
session/FZQZ1vQA6zZRRRRm4gKuWbE4Q0jt_9_CgtwOCWLgzDs	-4481246629571938469	carol/14	1799447558521	{"owner":{"name":"carol","since":14},"generation":0,"origin_key_digest":"BS1X68FgveHj2oamIKXaR00Yao-nPeB6qD8t5L6xe_o","method":"password","started_at":1799404358521,"peer":"127.0.0.1","user_agent":"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) HeadlessChrome/156.0.0.0 Safari/537.36"}
account/carol/14	-6119816354507176931	\N	\N	{"password":{"hash":"$argon2id$v=19$m=19456,t=2,p=1$sa8qs1HBWy4chX9/VQLteQ$09Ky5rVUCNz3F80knXvSk2wvPMGuDUbvFolhmb1c5mw","declared":false},"passkeys":[{"id":"pNvBp9Gwq1xJVIKFyaCpxDBlfkyoWX00y7J3raclKZc","label":"Laptop","added_at":1799404358902,"credential":"{\\"cred\\":{\\"cred_id\\":\\"sRPxwA1IUrwqNEx3pQ41HNGM8qoiOQ2XN4USn95kNhg\\",\\"cred\\":{\\"type_\\":\\"RS256\\",\\"key\\":{\\"RSA\\":{\\"n\\":\\"2WCGCDVxYF-mjushF_PcIRjQ780t-DbSVXHurMieT5h1bfw7bq49HtiJA69_kww-paqXbsloqLB8Mlq6ZcBTJ9RZLebBkiyUgpT0rsWHkGiWqz6M2sIC4o0frH4znRQSpoUZLzJAxyPdQLYLPBKTGJYmD6zUjKQGsUkvKR0IZ1y2AccEGJCEiwLhWQQ54gQJ8DC0JO0eXF0Y56iYLCGl9YUO2pBMopPwHIITJ6oMDdddKeeORb3daw6yI6T33HTqo9CmbPAeG0OaQO3yBuaU59NEJn2Bpr33TpSDoopuIZCBPbC7E4IbbG2apP4ctR8NRuLpmVHHnibcV3_5HIIMNw\\",\\"e\\":[1,0,1]}}},\\"counter\\":1,\\"transports\\":null,\\"user_verified\\":true,\\"backup_eligible\\":false,\\"backup_state\\":false,\\"registration_policy\\":\\"required\\",\\"extensions\\":{\\"cred_protect\\":\\"Ignored\\",\\"hmac_create_secret\\":\\"NotRequested\\",\\"appid\\":\\"NotRequested\\",\\"cred_props\\":{\\"Unsigned\\":{\\"rk\\":true}}},\\"attestation\\":{\\"data\\":\\"None\\",\\"metadata\\":\\"None\\"},\\"attestation_format\\":\\"none\\"}}"}],"invitation":null,"generation":0}
\.


--
-- Data for Name: reservations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.reservations (id, stamp, owner, due_at, doc) FROM stdin;
tools/DRrPTe7Xu1h3npY7D7SXzw	7747167611530959883	\N	4996204356423	{"content_digest":"tEjx-ko4vBLgJ063XjYQVx0veMWJkl9bShClx2ss--8","made_by":["gmXxssZlcbDfC-tNNlvL3A"],"state":"used","due_at":4996204356423,"call":{"grant":"1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx","owner":"alice/1","operation":"payment.create","preview":"{\\"amount\\":\\"60.00\\"}","arguments_digest":"En3pDDQkSo-MKhS04o56ddwNyM00vp3hF5KLqz-_vkg","at":1799404356415,"charge":{"meters":[{"key":"payment.create","is_amount":false,"per":null,"window":0,"cost":"1"},{"key":"payment.create.amount","is_amount":true,"per":null,"window":0,"cost":"60.00"}],"counters":{"1mbtdq0s2c8kcm3p3g9crvxx":[[1,0],[1,1]],"1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx":[[2,0],[2,1],[1,0],[1,1]],"rule:bot":[[0,0],[0,1]]}}}}
tools/pWcGKHulDZaz0p4V0zBqeQ	-3575876786861912271	alice/1	\N	{"content_digest":"zZ-n4zRdCY9Ue-Jqjza4qfeSJ7fyCzDvdTARkHUoWdg","made_by":["N8M8_siTLcGJ_AJXKO7Etg"],"state":"unknown","due_at":null,"call":{"grant":"1mbtdq0s2c8kcm3p3g9crvxx","owner":"alice/1","operation":"payment.create","preview":"{\\"amount\\":\\"10.00\\"}","arguments_digest":"6etJWsy84qDpW74Hm5-eQsyuIDccFRbj7TA20qeHz1M","at":1799404356427,"charge":{"meters":[{"key":"payment.create","is_amount":false,"per":null,"window":0,"cost":"1"},{"key":"payment.create.amount","is_amount":true,"per":null,"window":0,"cost":"10.00"}],"counters":{"1mbtdq0s2c8kcm3p3g9crvxx":[[1,0],[1,1]],"rule:bot":[[0,0],[0,1]]}}}}
tools/dlaCl5W7ETaeV3zVOVXVoQ	3277205277141982549	\N	1799404476439	{"content_digest":"csBeatGx6ivFRITBzDlUzn3K3yRKw2JCMzT3POZV8E4","made_by":["9dMBGZmmCEfaiCIPIVkqwQ"],"state":"reserved","due_at":1799404476439,"call":{"grant":"1mbtdq0s2c8kcm3p3g9crvxx","owner":"alice/1","operation":"payment.create","preview":"{\\"amount\\":\\"5.00\\"}","arguments_digest":"8ES5QZqL4TRuZ9-G78_V_48XegxnVlrvN8VQpDU1e_I","at":1799404356439,"charge":{"meters":[{"key":"payment.create","is_amount":false,"per":null,"window":0,"cost":"1"},{"key":"payment.create.amount","is_amount":true,"per":null,"window":0,"cost":"5.00"}],"counters":{"1mbtdq0s2c8kcm3p3g9crvxx":[[1,0],[1,1]],"rule:bot":[[0,0],[0,1]]}}}}
tools/zo_Tg-8YP16iEHFxRQ9VdA	-660974548820368781	\N	1799407956446	{"content_digest":"_uV_ufj8g40959jbqKcP15gnFp1IAIun-laU051Krsg","made_by":["niRcXWrgSRGO4j9R3HnrRQ"],"state":"denied","due_at":1799407956446,"denial":{"code":"ceiling_reached","description":"`payment.create` has reached its ceiling: this grant allows at most 3 calls in all, 3 is spent, and this call needs 1"}}
tools/xhc25t9kZ7Xyqnwti8T0pg	4784092042270858529	bob/1	\N	{"content_digest":"Lm7ORIN_yZLl1f2EnViIAGzKx-jB3-XsNowxgeVjLGY","made_by":["ZJbrB0RpXQrzW52tw3bp0A"],"state":"unknown","due_at":null,"call":{"grant":"1mbtdq0xmnh6rez0aja1qxn1","owner":"bob/1","operation":"issues.list","preview":"{\\"repository\\":\\"acme/docs\\"}","arguments_digest":"vwxuGA0HSojADDRzz5KJ3bpla3LYlYgnrm_piz0siQA","at":1799404356537,"charge":{"meters":[{"key":"issues.list","is_amount":false,"per":null,"window":0,"cost":"1"}],"counters":{"1mbtdq0xmnh6rez0aja1qxn1":[[1,0]],"rule:payer":[[0,0]]}}}}
tools/mXq8rWYB01f1pz5NAA2dxQ	-6609264064522541271	\N	4996204356580	{"content_digest":"yZMn3dGZVYuAjt-dKc_mr5bMEBIMZHO6zxv2r3am_8E","made_by":["wwWm1vQHbecs9wA7TdWCBQ"],"state":"used","due_at":4996204356580,"call":{"grant":"1mbtdq0ymwkwzgyv0aaxp3z9","owner":"alice/1","operation":"issues.list","preview":"{\\"repository\\":\\"acme/docs\\"}","arguments_digest":"vwxuGA0HSojADDRzz5KJ3bpla3LYlYgnrm_piz0siQA","at":1799404356570,"charge":{"meters":[{"key":"issues.list","is_amount":false,"per":null,"window":0,"cost":"1"}],"counters":{"1mbtdq0ymwkwzgyv0aaxp3z9":[[1,0]],"rule:payer":[[0,0]]}}}}
tools/UWhFKvgHAxQTVs-45IY9QA	-800993902539897555	dave/10	\N	{"content_digest":"pM2T_G1Oj68xpCRUYYofRxXCtdhZaYSHa4SABfWi4OE","made_by":["AtO5CcjEWg6ExGmOSIRaxQ"],"state":"unknown","due_at":null,"call":{"grant":"1mbtdq13q0s8r3d76w9j3dwc","owner":"dave/10","operation":"issues.list","preview":"{\\"repository\\":\\"acme/docs\\"}","arguments_digest":"vwxuGA0HSojADDRzz5KJ3bpla3LYlYgnrm_piz0siQA","at":1799404356745,"charge":{"meters":[{"key":"issues.list","is_amount":false,"per":null,"window":0,"cost":"1"}],"counters":{"1mbtdq13q0s8r3d76w9j3dwc":[[1,0]]}}}}
\.


--
-- Data for Name: tallies; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.tallies (id, stamp, doc) FROM stdin;
1mbtdq0snc739h6ta8ye31r61mbtdq0s2c8kcm3p3g9crvxx	-2152001092574424809	{"counters":{"1 calls ever payment.create":[0,"1"],"1 total ever payment.create.amount":[0,"60.00"],"2 calls ever payment.create":[0,"1"],"2 total ever payment.create.amount":[0,"60.00"]}}
rule:bot	3277205277141982549	{"counters":{"0 calls ever payment.create":[0,"3"],"0 total ever payment.create.amount":[0,"75.00"]}}
1mbtdq0s2c8kcm3p3g9crvxx	-2582650795699038905	{"counters":{"1 calls ever payment.create":[0,"3"],"1 total ever payment.create.amount":[0,"75.00"]},"tree":{"entries":13,"head":"3dHgYSY7MhsVZwLjpWMQAtouafgXIv4BWTkoRZvqWN0","descendants":2,"unknown":1,"posture":{"denials":1,"replays":0,"failed_proofs":0},"unsettled":{"1799404476":1}}}
1mbtdq0vd6gfedv023df8aeq	-2233722155692251859	{"tree":{"entries":4,"head":"Mt0Wq3vktwS8lhHbYQzBAyr3Bx_nhbjkHHPlOuDTTZA","descendants":0,"unknown":0}}
rule:helper	-7495815156059331959	{"counters":{"requests":[1799404320,"2"]}}
1mbtdq0wqg0je7c7ch9q40f2	1391665120158590157	{"tree":{"entries":4,"head":"XqnOgErV78K1cxvEe6PyjLEC5iufUqzXj42mtp6ZCg8","descendants":0,"unknown":0}}
1mbtdq0wwkzatb8aqeq9vbea	-7495815156059331959	{"tree":{"entries":3,"head":"LBsFzWMm2LkL48Z8yRbpSlM02ZkWjd9gcg2QF9PumJE","descendants":0,"unknown":0}}
1mbtdq13q0s8r3d76w9j3dwc	1352715666306784685	{"counters":{"1 calls ever issues.list":[0,"1"]},"tree":{"entries":6,"head":"qaIBweE80QOe4EgoGU9Ln3Bj-jJfpAV5RCIjqIvxQoY","descendants":0,"unknown":1}}
rule:payer	3809453593829468147	{"counters":{"0 calls ever issues.list":[0,"1"],"requests":[1799404320,"1"]}}
1mbtdq0xmnh6rez0aja1qxn1	1391665120158590157	{"counters":{"1 calls ever issues.list":[0,"1"]},"tree":{"entries":6,"head":"PwkTrPc_az0icJ_Hysv9yeTglUXFZHIdpnK-XlJLpsw","descendants":0,"unknown":1}}
1mbtdq0ymwkwzgyv0aaxp3z9	-6609264064522541271	{"counters":{"1 calls ever issues.list":[0,"1"]},"tree":{"entries":5,"head":"T--hpV-5Wro7RpnHVMZP8PhhbKV8IFYhFw3aon3XB8Y","descendants":0,"unknown":0}}
rule:stopped	4353848170183787519	{"counters":{"requests":[1799404320,"1"]}}
1mbtdq0zdmfstk5vwb8yn9bx	759818572281764195	{"tree":{"entries":4,"head":"y6lsIoLZW0OVGWZL24UOp80yLThmYyobdzkBdAs4pOI","descendants":0,"unknown":0}}
1mbtdq16ej4gykpe9ybh6rgb	8984262096328041377	{"tree":{"entries":4,"head":"yq6NAAQ68Kglt6Ej9jolaSvatd8E_ShlfofyR510kMs","descendants":0,"unknown":0}}
1mbtdq1194k02dskxja8rwmv	2934996659117508855	{"tree":{"entries":3,"head":"CElGpHOp8M7sWCGH1AtKm2_ivwEcyswz9Zzb8IsQeQs","descendants":0,"unknown":0}}
\.


--
-- Name: _sqlx_migrations _sqlx_migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);


--
-- Name: audit audit_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (root, seq);


--
-- Name: grants grants_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (id);


--
-- Name: marks marks_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (id);


--
-- Name: registry registry_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.registry
    ADD CONSTRAINT registry_pkey PRIMARY KEY (id);


--
-- Name: reservations reservations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.reservations
    ADD CONSTRAINT reservations_pkey PRIMARY KEY (id);


--
-- Name: tallies tallies_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (id);


--
-- Name: descendants_by_state; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX descendants_by_state ON public.grants USING btree (owner, state, id) WHERE (parent IS NOT NULL);


--
-- Name: grants_by_owner; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX grants_by_owner ON public.grants USING btree (owner, id);


--
-- Name: grants_by_parent; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX grants_by_parent ON public.grants USING btree (parent, id) WHERE (parent IS NOT NULL);


--
-- Name: grants_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX grants_due ON public.grants USING btree (due_at);


--
-- Name: grants_waiting; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX grants_waiting ON public.grants USING btree (owner, state) WHERE ((state = 'pending'::text) AND (owner IS NOT NULL));


--
-- Name: marks_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX marks_due ON public.marks USING btree (due_at);


--
-- Name: registry_by_owner; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX registry_by_owner ON public.registry USING btree (owner, id) WHERE (owner IS NOT NULL);


--
-- Name: registry_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX registry_due ON public.registry USING btree (due_at);


--
-- Name: reservations_by_owner; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX reservations_by_owner ON public.reservations USING btree (owner, id) WHERE (owner IS NOT NULL);


--
-- Name: reservations_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX reservations_due ON public.reservations USING btree (due_at);


--
-- Name: roots_by_state; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX roots_by_state ON public.grants USING btree (owner, state, id) WHERE (parent IS NULL);


--
-- PostgreSQL database dump complete
--

\unrestrict 4kSbnU10NlIETBSpZsoQgS5cpBPMNf6hUc6MVDI8wWhVRBV8jQiarDfmEYY7MTw

